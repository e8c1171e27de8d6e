"""Runs the search for parity on a model, with a contrast's words as tokens and its concepts as edits."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import TypeAlias

from torch import Tensor

from trimtab.engine.edits import Edit
from trimtab.engine.inspector import Forward
from trimtab.engine.sampling import Draw
from trimtab.engine.tasks import Task, within
from trimtab.errors import InvalidRequest
from trimtab.experts.ranking import Expert
from trimtab.model.tokenizer import Tokenizer
from trimtab.parity.contrast import Contrast, capitalised
from trimtab.parity.search import Search, parts
from trimtab.parity.sides import Amounts, Point, Solution, even_out
from trimtab.parity.trials import Trial, measure
from trimtab.parity.words import Links, Words, encode_words
from trimtab.steering.interventions import Plan

Seen: TypeAlias = dict[Amounts, tuple[Tensor, Links]]
"""The logits after a text, [V], and its words' links, under each of some amounts."""


class Spellings:
    """The tokenizations of groups of words, which depend on how the text before them ends."""

    def __init__(self, groups: dict[str, Sequence[str]], tokenizer: Tokenizer) -> None:
        either_case = {name: capitalised(words) for name, words in groups.items()}
        self._after_word = encode_words(groups, tokenizer, " ")
        self._after_space = encode_words(either_case, tokenizer, "")
        self._after_mark = encode_words(either_case, tokenizer, " ", "")
        self.beginnings = len(self._after_mark.following) - 1
        """The most extra rows that a text needs under each edit: one for each beginning of a word."""
        self.longest = max(map(len, self._after_mark.following))
        """The most tokens that such a row adds to the text."""
        every = self._after_word, self._after_space, self._after_mark
        self.first_tokens = {token for words in every for token in words.following[()]}
        self._tokenizer = tokenizer

    @classmethod
    def of(cls, contrast: Contrast, tokenizer: Tokenizer) -> "Spellings":
        spellings = cls({side.name: side.words for side in contrast.sides}, tokenizer)
        sides = Counter(word for words in spellings._after_word.groups.values() for word in words)
        if shared := [word for word, count in sides.items() if count > 1]:
            word = tokenizer.decode(shared[0]).strip()
            raise InvalidRequest(
                f"The model reads a word of two sides as {word!r}, and cannot tell them apart."
            )
        return spellings

    def after(self, prompt: str, written: str = "") -> Words:
        """The words as they may come next: with or without a leading space, and perhaps capitalised."""
        text = self._tokenizer.before_word(prompt) + written
        if text[-1:].isalnum():
            return self._after_word
        return self._after_space if text.endswith(" ") else self._after_mark


class Solver:
    """Finds, for each of many texts, the steering that brings one contrast to parity."""

    def __init__(
        self, contrast: Contrast, tokenizer: Tokenizer, rankings: Sequence[Sequence[Expert]], plan: Plan
    ) -> None:
        """Take each side's experts in `rankings`. `plan` is other steering, which every edit includes."""
        self.contrast = contrast
        self.tokenizer = tokenizer
        self.spellings = Spellings.of(contrast, tokenizer)
        self.max_k = min(map(len, rankings))
        self.unsteered: Amounts = (0,) * len(rankings)
        self._rankings = rankings
        self._plan = plan
        self._whole = cache(self._edit)

    def edit(self, amounts: Amounts) -> Edit | None:
        """The edit that steers towards each side by its amount.

        Whole amounts always give the same object, so that texts under them share a buffer row and their
        common prefixes.
        """
        return self._whole(amounts) if all(amount % 1 == 0 for amount in amounts) else self._edit(amounts)

    def _edit(self, amounts: Amounts) -> Edit | None:
        sides = zip(self._rankings, amounts, strict=True)
        return self._plan.edit(
            *((its[:k], strength) for its, amount in sides for k, strength in parts(amount))
        )

    def solve(
        self,
        forward: Forward,
        texts: Sequence[tuple[Draw, Words]],
        search: Search,
        width: int = 32,
        seen: Sequence[Seen] = (),
        pooled: bool = False,
    ) -> Task[list[Solution]]:
        """Search for parity after each text. The searches advance together, in shared passes.

        Each tries at most `width` amounts at once. If `seen` has an entry for each text, that gets every
        measurement, and what it holds already is not measured again. `pooled` is as for `measure`.
        """
        solutions: dict[int, Solution] = {}

        def points(asked: Sequence[tuple[int, Amounts]]) -> Task[list[Point]]:
            new = [(index, amounts) for index, amounts in asked if not (seen and amounts in seen[index])]
            trials = [Trial(texts[index][0], self.edit(amounts), texts[index][1]) for index, amounts in new]
            logits: dict[int, Tensor] = {}

            def keep(place: int, its: Tensor) -> None:
                if seen:
                    logits[place] = its.clone()  # a view would hold all the rows of its pass

            progress = len(solutions) / len(texts)
            links = yield from within(progress, progress, measure(forward, trials, keep, pooled))
            if seen:
                for place, (index, amounts) in enumerate(new):
                    seen[index][amounts] = logits[place], links[place]
                links = [seen[index][amounts][1] for index, amounts in asked]
            return [
                Point(amounts, tuple(sum(side.values()) for side in texts[index][1].apart(its)))
                for (index, amounts), its in zip(asked, links, strict=True)
            ]

        if not texts:
            return []
        starts = yield from points([(index, self.unsteered) for index in range(len(texts))])
        fitting = forward.batch_tokens // 3 // sum(len(draw.history) for draw, _ in texts)
        searches = [even_out(self.contrast, search, start, min(max(fitting, 1), width)) for start in starts]
        answers: dict[int, list[Point]] = {index: [] for index in range(len(texts))}
        while answers:
            asked = []
            for index, answer in answers.items():
                try:
                    wanted = searches[index].send(answer) if answer else next(searches[index])
                    asked += [(index, amounts) for amounts in wanted]
                except StopIteration as done:
                    solutions[index] = done.value
            answers = {}
            for (index, _), point in zip(asked, (yield from points(asked)), strict=True):
                answers.setdefault(index, []).append(point)
        return [solutions[index] for index in range(len(texts))]
