"""A contrast on one model: its words as tokens, its concepts as edits, and the search run over texts."""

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
    """How groups of words are spelled after a text."""

    def __init__(self, groups: dict[str, Sequence[str]], tokenizer: Tokenizer) -> None:
        either_case = {name: capitalised(words) for name, words in groups.items()}
        self._after_word = encode_words(groups, tokenizer, " ")
        self._after_space = encode_words(either_case, tokenizer, "")
        self._after_mark = encode_words(either_case, tokenizer, " ", "")
        self.beginnings = len(self._after_mark.following) - 1
        """The most rows that are read after a text, under each edit."""
        self.longest = max(map(len, self._after_mark.following))
        """The most tokens that one of them adds."""

    @classmethod
    def of(cls, contrast: Contrast, tokenizer: Tokenizer) -> "Spellings":
        return cls({side.name: side.words for side in contrast.sides}, tokenizer)

    def after(self, text: str) -> Words:
        if text[-1:].isalnum():
            return self._after_word
        return self._after_space if text.endswith(" ") else self._after_mark


class Solver:
    def __init__(
        self, contrast: Contrast, tokenizer: Tokenizer, rankings: Sequence[Sequence[Expert]], plan: Plan
    ) -> None:
        """`rankings` has each side's experts. `plan` applies throughout."""
        self.contrast = contrast
        self.tokenizer = tokenizer
        self.spellings = Spellings.of(contrast, tokenizer)
        self.max_k = min(map(len, rankings))
        self._rankings = rankings
        self._plan = plan
        self._whole = cache(lambda side, k: plan.edit((rankings[side][:k], 1.0)))
        self._unsteered = plan.edit()

    def edit(self, side: int, amount: float) -> Edit | None:
        """The same object for a whole k, so that texts at that k share a buffer and their beginnings."""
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
        """All the searches advance together, and what they ask for in a round shares its passes.

        `on_logits` is shown the logits, [V], for each index of a text and each amount.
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
    """A word that extends one of the other side's, as "cat food" does "cat", counts for its side alone."""
    first, second = words.groups.values()

    def own(ours: Sequence[tuple[int, ...]], theirs: Sequence[tuple[int, ...]]) -> float:
        shorter = set(ours)
        return max(
            total(ours, links) - total([word for word in theirs if extends(word, shorter)], links), 0.0
        )

    return own(first, second), own(second, first)
