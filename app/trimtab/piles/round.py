"""One round on a pile: the texts that a fit scores, and the survey and the questions that come of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch

from trimtab.detection.kinds.learned.readings import Readings, digest
from trimtab.detection.kinds.protocol import Fitted, Unlabelled
from trimtab.detection.measures.survey import Survey
from trimtab.piles.index import Index
from trimtab.piles.questions import Candidate, Questions, choose
from trimtab.sentences.labelled import Labelled


@dataclass(frozen=True)
class Round:
    """A pile's sample, its shortlist and its answered texts, with the sentences of one version."""

    index: Index
    readings: Readings
    texts: Mapping[bytes, str]
    sentences: Sequence[Labelled]

    @property
    def unlabelled(self) -> Unlabelled:
        return Unlabelled(vars(self.readings), torch.tensor(self._sampled))

    def survey(self, fitted: Fitted) -> Survey:
        copies, rows = self.index.copies.tolist(), []
        for at, score in fitted.held_out.items():
            text, positive, source = self.sentences[at]
            place = self.index.places.get(digest(text))
            if place is not None or source == "upload":
                asked = place is not None and source != "upload"
                rows.append((score, 0 if place is None else copies[place], True, positive, asked))
        sample = [
            (score, copies[self.index.places[key]])
            for key, score, sampled in zip(self._keys, fitted.unlabelled, self._sampled, strict=True)
            if sampled and key not in self._answers
        ]
        left = sum(copies) - sum(copies[self.index.places[key]] for key in self._answers)
        each = left / max(sum(count for _, count in sample), 1)
        rows += [(score, each * count, False, False, False) for score, count in sample]
        scores, weights, *flags = np.array(rows, np.float64).reshape(-1, 5).T
        return Survey(scores, weights, *(one > 0 for one in flags))

    def questions(self, fitted: Fitted, threshold: float) -> Questions:
        segments, edges = self.readings.texts, [0, *self.readings.counts.cumsum(0).tolist()]
        folded = dict(zip(self._keys, (" ".join(segments[a:b]) for a, b in pairwise(edges)), strict=True))
        candidates = [
            Candidate(self.texts[key], score, folded[key], key if sampled else None)
            for key, score, sampled in zip(self._keys, fitted.unlabelled, self._sampled, strict=True)
            if key not in self._answers
        ]
        answered = [folded[key] for key in self._answers]
        items = choose(candidates, answered, sum(self._answers.values()), threshold)
        return Questions(items, len(self.index.places) - len(answered))

    @cached_property
    def _keys(self) -> list[bytes]:
        return self.readings.keys

    @cached_property
    def _sampled(self) -> list[bool]:
        sample = set(self.index.sample)
        return [self.index.places[key] in sample for key in self._keys]

    @cached_property
    def _answers(self) -> dict[bytes, bool]:
        return answers_in(self.index, self.sentences)


def answers_in(index: Index, sentences: Sequence[Labelled]) -> dict[bytes, bool]:
    """The labels of those sentences that are in a pile, by their digests."""
    labels = ((digest(text), positive) for text, positive, source in sentences if source != "model")
    return {key: positive for key, positive in labels if key in index.places}
