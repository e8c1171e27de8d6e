"""The pages of the KV cache, which remember their tokens so that a later prompt need not compute them again.

A key or value depends on every token before it, and on the edit. So a page is named by a hash of both. The
caller goes into the name too, since the speed of an answer would tell one caller what another has asked.
"""

import hashlib
from array import array
from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from trimtab.engine.edits import Edit
from trimtab.engine.step.attention import PAGE


def prefix_root(caller: str, edit: Edit | None) -> bytes:
    """What two requests must have in common, besides their tokens, in order to share pages."""
    gates = edit.gates if edit else ()
    tensors = [edit.units, edit.scale, edit.shift] if edit else []
    tensors += [tensor for gate in gates for tensor in (gate.push, gate.probe, gate.floor)]
    layout = caller, [gate.site.name for gate in gates], [(one.dtype, one.shape) for one in tensors]
    digest = hashlib.sha256(repr(layout).encode())
    for tensor in tensors:
        digest.update(tensor.numpy().tobytes())
    return digest.digest()


def page_names(root: bytes, tokens: Sequence[int]) -> Iterator[bytes]:
    """The name of each full page of a text."""
    digest = hashlib.sha256(root)
    for end in range(PAGE, len(tokens) + 1, PAGE):
        digest.update(array("q", tokens[end - PAGE : end]))
        yield digest.digest()


class Pages:
    """Hands out pages 1 to `count - 1`. A named page is never written to, so any number may hold it."""

    def __init__(self, count: int) -> None:
        self._blank = list(range(count - 1, 0, -1))  # a stack, so that a quiet server touches little memory
        self._holders = Counter[int]()
        self._by_name: dict[bytes, int] = {}
        self._names: dict[int, bytes] = {}
        self._idle: OrderedDict[int, None] = OrderedDict()  # named and not held, the least recent first

    def take(self, count: int, names: Iterable[bytes]) -> tuple[list[int], int]:
        """Take `count` pages, which begin with as many of `names` as are known. Also say how many that is."""
        pages: list[int] = []
        for name in islice(names, count):
            if not (page := self._by_name.get(name)):
                break
            self._idle.pop(page, None)
            pages.append(page)
        known = len(pages)
        pages += [self._blank.pop() if self._blank else self._evict() for _ in range(count - known)]
        self._holders.update(pages)
        return pages, known

    def name(self, pages: Sequence[int], names: Iterable[bytes]) -> None:
        """Note what some held pages contain."""
        for page, name in zip(pages, names, strict=False):
            if name not in self._by_name:
                self._by_name[name], self._names[page] = page, name

    def give_back(self, pages: Sequence[int]) -> None:
        for page in reversed(pages):  # so that a text is forgotten from its end
            self._holders[page] -= 1
            if page not in self._names:
                self._blank.append(page)
            elif not self._holders[page]:
                self._idle[page] = None

    def _evict(self) -> int:
        page, _ = self._idle.popitem(last=False)
        del self._by_name[self._names.pop(page)]
        return page
