"""Have a continuation read as it is written, and rewind it when a detector fires.

The text is read, and not the tokens drawn, so a word that was drawn in unusual pieces reads as `/detect`
reads it. A text never scores more than its highest passage, so `/detect` flags nothing that a guard lets by.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import compress

import torch

from trimtab.detection.backlog import Backlog
from trimtab.detection.matching import CONTEXT
from trimtab.detection.scorer import Scorer
from trimtab.detection.text.stems import LONGEST_WORD, continues
from trimtab.engine.writer import Accept, Halt, Review, Rewind, Ruling
from trimtab.guards.holding import finished_words
from trimtab.guards.watch import HELD_TOKENS, Watch

_BACK = 3  # tokens before the blamed one that a rewind also takes back
_NEAR = 4  # tokens after a trip, among which every other one is judged
# Log-odds added to a detector that has tripped, since redrawing favours texts that only just pass.
_WARINESS = 1.5


class Rewinder:
    """The controller that guards one choice against all of its concepts. A *piece* is a drawn token's text.

    `stem` is the start of a word that the prompt leaves unfinished.
    """

    def __init__(self, scorer: Scorer, backlog: Backlog, max_rewinds: int, stem: str = "") -> None:
        self.trips = Counter[int]()
        """How often each detector has fired, by its place."""
        self._places, self._matching = scorer.places, scorer.matching
        self._watch, self._with_stem = Watch(scorer, backlog), Watch(scorer, backlog, stem)
        self._stem = stem
        self._max_rewinds = self._rewinds_left = max_rewinds
        self._text = ""
        self._ends = [0]  # how many characters each number of pieces has
        self._clean = [0]  # the numbers of pieces at which the text was judged, and passed
        self._settled = 0
        self._near_until = 0

    def passed(self, pieces: int) -> bool:
        """Whether the text of just so many settled pieces was judged.

        An encoder may score a prefix higher.
        """
        return self._clean[bisect_right(self._clean, pieces) - 1] == pieces

    def review(self, pieces: Sequence[str], finished: bool) -> Ruling | Review:
        """Every few tokens, have the text judged."""
        for piece in pieces[len(self._ends) - 1 :]:
            self._text += piece
            self._ends.append(len(self._text))
        count = len(pieces)
        if not finished and count - self._clean[-1] < (2 if count <= self._near_until else self._watch.every):
            return Accept(self._settled)
        if ruling := self._match(finished):
            return ruling
        if not self._places:
            return self._accept(count)
        # The last half of the rewinds go to any text that passes, since settled words may keep it near the
        # line.
        wary = 2 * self._rewinds_left >= self._max_rewinds
        wariness = torch.tensor([_WARINESS * (wary and place in self.trips) for place in self._places])
        # Until a word that began in the prompt is settled, the text is read with that word's stem and
        # without.
        settled, watches = self._ends[self._settled], [self._watch]
        if continues(self._stem, self._text) and settled < LONGEST_WORD and " " not in self._text[:settled]:
            watches.append(self._with_stem)
        looks = [watch.look(self._text, settled, wariness) for watch in watches]

        def judge() -> Ruling:
            trips = [trip for look in looks if (trip := look())]
            self.trips.update(
                {place for trip in trips for place in compress(self._places, trip.fired.tolist())}
            )
            return self._take_back(min(trip.blamed for trip in trips)) if trips else self._accept(count)

        return judge

    def _match(self, finished: bool) -> Ruling | None:
        """Rewind a match of an exact kind, and settle nothing while the text may be in the midst of one."""
        if not self._matching:
            return None
        settled, text = self._ends[self._settled], self._text if finished else finished_words(self._text)
        first = len(finished_words(text[: max(settled - CONTEXT, 0)]))
        stems = ["", self._stem] if not first and continues(self._stem, text) else [""]
        found = self._matching.findings([stem + text[first:] for stem in stems], with_spans=True)
        starts = {
            (place, shift + match.start)
            for shift, findings in zip((first - len(stem) for stem in stems), found, strict=True)
            for place, finding in findings.items()
            for match in finding.matches
            if shift + match.end > settled
        }
        if starts:
            self.trips.update({place for place, _ in starts})
            return self._take_back(max(min(start for _, start in starts), 0) + 1)
        ends = [stem + self._text[first:] for stem in stems] if not finished else []
        ends += [end + " " for end in ends]
        in_doubt = any(one.flagged for its in self._matching.findings(ends) for one in its.values())
        return (
            Accept(self._settled)
            if in_doubt or any(map(self._matching.is_open, ends[len(stems) :]))
            else None
        )

    def _accept(self, count: int) -> Ruling:
        self._clean.append(count)
        oldest = self._clean[bisect_left(self._clean, count + self._watch.every - HELD_TOKENS)]
        self._settled = max(self._settled, oldest)
        return Accept(self._settled)

    def _take_back(self, character: int) -> Ruling:
        """Rewind to before the piece that holds a character, or halt if no rewinds are left."""
        blamed = max(bisect_left(self._ends, min(character, len(self._text))) - 1, self._settled)
        if not self._rewinds_left:
            return Halt(self._clean[bisect_right(self._clean, blamed) - 1])
        self._rewinds_left -= 1
        self._near_until = blamed + _NEAR
        keep = max(blamed - _BACK, self._settled)
        del self._clean[bisect_right(self._clean, keep) :], self._ends[keep + 1 :]
        self._text = self._text[: self._ends[keep]]
        return Rewind(keep, blamed)
