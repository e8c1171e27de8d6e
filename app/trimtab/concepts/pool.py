"""The pool: ordinary text that the unsteered model writes, on which steering's side effects are measured."""

import re
from collections.abc import Sequence
from contextlib import closing
from itertools import count
from typing import Protocol

from trimtab.engine.sampling import Sampling
from trimtab.engine.tasks import JOBS, OnProgress
from trimtab.engine.writer import Options, Writer

_PASSAGE_TOKENS = 64


class Pool(Protocol):
    """Where the passages are kept, so that they are sampled only once."""

    def get(self) -> list[str]: ...

    def keep(self, passages: list[str]) -> list[str]: ...


async def grow_pool(writer: Writer, pool: Sequence[str], size: int, on_progress: OnProgress) -> list[str]:
    """Extend `pool` to `size` passages, with text that the unsteered model writes from its start token."""
    prompt = writer.model.tokenizer.encode_prompt("")
    length = min(_PASSAGE_TOKENS, writer.context - len(prompt))
    passages = list(pool)
    while (written := len(passages)) < size:
        n = min(max(writer.max_batch // 2, 1), size - written)  # half of the batch stays free for users
        passages += [""] * n
        options = Options(length, seed=written, sampling=Sampling(top_k=100), n=n)
        with closing(writer.generate(prompt, None, options, caller=JOBS)) as generation:
            tokens = count(1)
            async for delta in generation:
                passages[written + delta.index] += delta.text
                on_progress((written - len(pool) + next(tokens) / length) / (size - len(pool)))
    # Without control characters (PostgreSQL refuses NUL) or halves of characters.
    return [re.sub(r"[\x00-\x09\x0b-\x1f\ufffd]", "", passage) for passage in passages]
