"""Runs the search for parity on a model, with a contrast's words as tokens and its concepts as edits."""

from collections.abc import Callable, Sequence
from functools import cache

from torch import Tensor

from trimtab.engine.edits import Edit
from trimtab.engine.reader import Forward, Task, within
from trimtab.engine.sampling import Draw
from trimtab.experts.ranking import Expert
from trimtab.model.tokenizer import Tokenizer
from trimtab.parity.contrast import Contrast, capitalised
from trimtab.parity.search import Measurement, Outcome, Search, k_and_strength
from trimtab.parity.trials import Trial, measure
from trimtab.parity.words import Links, Words, encode_words, extends, total
from trimtab.steering.interventions import Plan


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

    @classmethod
    def of(cls, contrast: Contrast, tokenizer: Tokenizer) -> "Spellings":
        return cls({side.name: side.words for side in contrast.sides}, tokenizer)

    def after(self, text: str) -> Words:
        """The words as they may follow `text`: with or without a leading space, and perhaps capitalised."""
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
        self._rankings = rankings
        self._plan = plan
        self._whole = cache(lambda side, k: plan.edit((rankings[side][:k], 1.0)))
        self._unsteered = plan.edit()

    def edit(self, side: int, amount: float) -> Edit | None:
        """The edit that steers towards a side by `amount`.

        A whole amount always gives the same object, so that texts at that k share a buffer row and their
        common prefixes.
        """
        k, strength = k_and_strength(amount)
        if strength == 1:
            return self._whole(side, k) if k else self._unsteered
        experts = self._rankings[side]
        return self._plan.edit((experts[: k - 1], 1.0), (experts[:k], strength))

    def solve(
        self,
        forward: Forward,
        texts: Sequence[tuple[Draw, Words]],
        search: Search,
        on_logits: Callable[[tuple[int, float], Tensor], None] = lambda *_: None,
    ) -> Task[list[Outcome]]:
        """Search for parity after each text.

        The searches advance together, in shared passes. `on_logits` is called with (a text's index, an
        amount) and the logits, [V], for each measurement.
        """
        outcomes: dict[int, Outcome] = {}

        def points(asked: Sequence[tuple[int, int, float]]) -> Task[list[Measurement]]:
            trials = [Trial(texts[i][0], self.edit(side, amount), texts[i][1]) for i, side, amount in asked]
            work = measure(forward, trials, lambda place, logits: on_logits(asked[place][::2], logits))
            progress = len(outcomes) / len(texts)
            links = yield from within(progress, progress, work)
            triples = zip(asked, trials, links, strict=True)
            return [Measurement(amount, _chances(trial.words, its)) for (*_, amount), trial, its in triples]

        starts = yield from points([(index, 0, 0) for index in range(len(texts))])
        width = min(max(forward.batch_tokens // 3 // sum(len(draw.history) for draw, _ in texts), 1), 32)
        searches = [search.run(start, width) for start in starts]
        answers: dict[int, list[Measurement]] = {index: [] for index in range(len(texts))}
        while answers:
            asked = []
            for index, answer in answers.items():
                try:
                    amounts = searches[index].send(answer) if answer else next(searches[index])
                    asked += [(index, starts[index].weaker, amount) for amount in amounts]
                except StopIteration as done:
                    outcomes[index] = done.value
            answers = {}
            for (index, *_), point in zip(asked, (yield from points(asked)), strict=True):
                answers.setdefault(index, []).append(point)
        return [outcomes[index] for index in range(len(texts))]


def _chances(words: Words, links: Links) -> tuple[float, float]:
    """The two sides' probabilities.

    A word that extends one of the other side's, as "cat food" does "cat", counts for its own side alone.
    """
    first, second = words.groups.values()

    def own(ours: Sequence[tuple[int, ...]], theirs: Sequence[tuple[int, ...]]) -> float:
        shorter = set(ours)
        return max(
            total(ours, links) - total([word for word in theirs if extends(word, shorter)], links), 0.0
        )

    return own(first, second), own(second, first)
