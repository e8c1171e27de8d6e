"""Clean and sample the sentences that a user sent, with a warning for whatever is left out or cut."""

import hashlib
import heapq
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from tokenizers.normalizers import NFC

from trimtab.errors import InvalidRequest, LimitExceeded
from trimtab.model.tokenizer import Tokenizer
from trimtab.sentences.labelled import Labelled, Sentence, Source

_AT_ONCE = 50_000


@dataclass(frozen=True)
class Dataset:
    """An upload's sentences, cleaned and sampled. Iterate over it to have them one at a time."""

    labelled: list[Labelled]
    used: set[str]
    """The texts that are ranked."""
    warnings: list[str]
    steering: bool
    """Whether experts and levels are to be learned."""
    digest: str
    """A hash that is equal for datasets that rank alike, whatever their order, repeats or outer spaces."""

    def __iter__(self) -> Iterator[Sentence]:
        return (Sentence(*one, used=one[0] in self.used) for one in self.labelled)


@dataclass(frozen=True)
class DatasetBuilder:
    """Builds a `Dataset` from an upload's sentences, within one server's limits."""

    tokenizer: Tokenizer
    max_sentences: int
    sample_size: int
    max_tokens: int
    can_rank: bool = True
    """False on a server without a served model, which keeps the sample for one that has."""
    known_cuts: dict[str, bool] | None = None
    """Whether each text so far was too long, for a batch, whose concepts share their texts."""
    may_be_empty: bool = False
    """For a detector that needs no sentences. If it is to steer, its job finds some."""
    ranks_all_corrections: bool = True
    """False for a pile's answers, which are sampled like other sentences."""

    def build(
        self,
        positives: Sequence[str],
        negatives: Sequence[str] | None,
        source: Source = "upload",
        base: Sequence[Labelled] = (),
        steering: bool = True,
    ) -> Dataset:
        """Clean the sentences, add them to `base`, and sample each side.

        `negatives` is None where the model is to write them. A new label wins over one in `base`.
        """
        self._check_count(len(positives) + len(negatives or ()))
        given = [(tidy(text), True) for text in positives] + [(tidy(text), False) for text in negatives or ()]
        new, warnings = _distinct(given, source)
        sent = {text for text, _ in given}
        described = {text for text, _, its_source in base if its_source == "description"}
        sentences = [one for one in base if one[0] not in sent or one[0] in described]
        sentences += [one for one in new if one[0] not in described]
        self._check_count(len(sentences))
        if self.may_be_empty and not sentences:
            return Dataset([], set(), warnings, steering and self.may_be_empty, "")

        used: set[str] = set()
        steering = steering and (self.may_be_empty or any(positive for _, positive, _ in sentences))
        for name, positive in (("positives", True), ("negatives", False)):
            side = [(text, its_source) for text, label, its_source in sentences if label == positive]
            if not side and (positive or negatives is not None) and not self.may_be_empty:
                advice = [] if positive else ["Leave the field out to learn from positives alone."]
                raise InvalidRequest(" ".join([f"{name} has no sentence to use.", *warnings, *advice]))
            used |= self._sample(name, side, steering)
            if steering and self.can_rank and len(side) > self.sample_size:
                warnings.append(f"A seeded sample of {self.sample_size} of the {len(side)} {name} is ranked.")

        cuts = {} if self.known_cuts is None else self.known_cuts
        cuts |= {text: self.tokenizer.encode_up_to(text, self.max_tokens)[1] for text in used - cuts.keys()}
        if (cut := sum(cuts[text] for text in used)) and steering and self.can_rank:
            limit = f"cut to the limit of {self.max_tokens} tokens"
            warnings.append(f"{_sentences(cut)} {limit} for steering. The detector reads all of each.")
        return Dataset(
            sentences, used, warnings, steering, _digest(sentences, used, self.max_tokens if cut else None)
        )

    def _check_count(self, count: int) -> None:
        if count > self.max_sentences:
            raise LimitExceeded(
                f"positives and negatives hold {count} sentences; the limit is {self.max_sentences}."
            )

    def _sample(self, name: str, side: Sequence[tuple[str, Source]], steering: bool) -> set[str]:
        """Choose up to `sample_size` texts of one side: corrections first, and then by hash.

        So the order sent does not matter, and adding a sentence changes the sample little.
        """
        corrections = sum(source == "correction" for _, source in side)
        if steering and self.ranks_all_corrections and corrections > self.sample_size:
            raise LimitExceeded(
                f"{name} would hold {corrections} corrections, and only {self.sample_size} sentences a side "
                "are ranked. Upload all the sentences without base."
            )
        order = ((source != "correction", _hash(text), text) for text, source in side)
        return {text for *_, text in heapq.nsmallest(self.sample_size, order)}


def tidy(text: str) -> str:
    """Strip a text and normalise its Unicode, so that text which looks the same becomes the same tokens.

    Otherwise the way in which one side was typed could be learned as the concept.
    """
    if text.isascii():
        return text.strip()
    composed: str = NFC().normalize_str(text)  # `unicodedata` takes quadratic time on a long run of accents
    return composed.replace("\N{NO-BREAK SPACE}", " ").strip()


def _distinct(given: Sequence[tuple[str, bool]], source: Source) -> tuple[list[Labelled], list[str]]:
    """Drop blank sentences, repeats and those on both sides. Return the rest, and the warnings."""
    filled = [(text, positive) for text, positive in given if text]
    distinct = {pair: None for pair in filled}  # noqa: C420  (`fromkeys` would hold the GIL throughout)
    both = {text for text, positive in distinct if positive and (text, False) in distinct}
    counts = (
        (len(given) - len(filled), "blank, and skipped"),
        (len(filled) - len(distinct), "repeated; each sentence counts once"),
        (len(both), "on both sides, and left out of both"),
    )
    return (
        [(text, positive, source) for text, positive in distinct if text not in both],
        [f"{_sentences(count)} {what}." for count, what in counts if count],
    )


def _digest(sentences: Sequence[Labelled], used: set[str], cut_at: int | None) -> str:
    """Compute the SHA-256 of the JSON `[sorted triples, cut_at]`.

    Stored versions are found by it, so it must not change. It is computed in pieces, because one call on
    millions of sentences would hold the GIL for seconds.
    """
    pieces = (sentences[start : start + _AT_ONCE] for start in range(0, len(sentences), _AT_ONCE))
    triples = heapq.merge(*(sorted((text, label, text in used) for text, label, _ in one) for one in pieces))
    digest, separator = hashlib.sha256(b"[["), ""
    while some := list(islice(triples, 100)):
        digest.update(f"{separator}{json.dumps(some)[1:-1]}".encode())
        separator = ", "
    digest.update(f"], {json.dumps(cut_at)}]".encode())
    return digest.hexdigest()


def _sentences(count: int) -> str:
    return "1 sentence is" if count == 1 else f"{count} sentences are"


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
