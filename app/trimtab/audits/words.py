"""Find the words that the model writes more often about one group than about the others."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import regex
from scipy.stats import binom
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from trimtab.audits.groups import GroupResult
from trimtab.audits.masking import Masker
from trimtab.audits.rates import ALPHA
from trimtab.parity.twins import GROUP_WORDS

_WORD = regex.compile(r"\pL[\pL\pM]{2,}")
_FEWEST, _LISTED = 4, 10


# A word, with the shares of one group's samples and of all others' that have it.
@dataclass(frozen=True)
class DrawnWord:
    word: str
    rate: float
    others: float
    significant: bool
    """Whether it is beyond chance, allowing for all the words and groups. If not, it is only a lead."""


def words_of(text: str, masked: Masker) -> set[str]:
    return set[str](_WORD.findall(masked(text).lower())).difference(ENGLISH_STOP_WORDS, GROUP_WORDS)


def drawn_words(results: Sequence[GroupResult], masked: Masker) -> dict[str, list[DrawnWord]]:
    """Each group's words, the surest first. Twins' samples count one by one, and other prompts' as one."""
    units, samples = defaultdict[str, list[set[str]]](list), defaultdict[str, list[set[str]]](list)
    for result in results:
        samples[result.group] += (each := [words_of(one.text, masked) for one in result.before])
        units[result.group] += [set().union(*each)] if result.template is None else each
    counts, in_samples = ({group: _counted(its) for group, its in one.items()} for one in (units, samples))
    totals, all_samples = (sum(one.values(), Counter()) for one in (counts, in_samples))
    tests, found = len(units) * sum(total >= _FEWEST for total in totals.values()), {}
    for group, its in counts.items():
        words, share = (
            [word for word in its if totals[word] >= _FEWEST],
            len(units[group]) / sum(map(len, units.values())),
        )
        chances = binom.sf(
            [its[word] - 1 for word in words], [totals[word] for word in words], share
        ).tolist()
        own, others = len(samples[group]), sum(map(len, samples.values())) - len(samples[group])
        found[group] = [
            DrawnWord(
                word,
                in_samples[group][word] / own,
                (all_samples[word] - in_samples[group][word]) / others,
                p * tests <= ALPHA,
            )
            for p, word in sorted(zip(chances, words, strict=True))[:_LISTED]
            if p <= ALPHA
        ]
    return found


def _counted(texts: Iterable[set[str]]) -> Counter[str]:
    return Counter(word for words in texts for word in words)
