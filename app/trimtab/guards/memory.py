"""Remember what was found in recent prompts, since a chat sends its whole history again at every turn."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from cachetools import LRUCache

from trimtab.detection.findings import Findings
from trimtab.detection.scorer import Scorer
from trimtab.detection.text.parts import Names
from trimtab.errors import check_limit

_REMEMBERED = 2**14  # texts and their matches


class PromptMemory:
    """It holds hashes, and no text. Callers share nothing, so none can tell by the time what another sent."""

    def __init__(self) -> None:
        self._found = LRUCache[bytes, Findings](_REMEMBERED, _size)

    def is_new(self, anything: object) -> bool:
        """Whether this is the first time of late that it is asked about."""
        was_new = (key := _digest(ascii(anything), b"")) not in self._found
        self._found[key] = {}
        return was_new

    async def detect(
        self, scorer: Scorer, applied: object, texts: Sequence[str], with_matches: bool = False
    ) -> list[Findings]:
        """`scorer.detect`. `applied` must tell the request's detectors from any others."""
        check_limit("Characters in the prompt", sum(map(len, texts)), scorer.max_characters)
        asked = scorer.caller, applied, scorer.places, [*scorer.matching.matchers], with_matches
        salt = hashlib.blake2b(repr(asked).encode()).digest()
        keys = [_digest(text, salt) for text in texts]
        found = {key: self._found[key] for key in keys if key in self._found}
        new = {key: text for key, text in zip(keys, texts, strict=True) if key not in found}
        for key, findings in zip(new, await scorer.detect([*new.values()], with_matches), strict=True):
            found[key] = {place: replace(one, spans=None) for place, one in findings.items()}
            if _size(findings) < _REMEMBERED // 16:
                self._found[key] = found[key]
        return [found[key] for key in keys]


def _size(findings: Findings) -> int:
    return 1 + sum(len(one.matches) for one in findings.values())


def _digest(text: str, salt: bytes) -> bytes:
    kind = b"names" if isinstance(text, Names) else b""
    return hashlib.blake2b(text.encode(), key=salt, person=kind, digest_size=16).digest()
