"""The log-probability of each token of a text, given the tokens before it."""

from collections.abc import Sequence

from trimtab.engine.edits import Edit
from trimtab.engine.inspector import LOGIT_ROWS, Forward, Row
from trimtab.engine.tasks import Task
from trimtab.engine.writer import Logprobs
from trimtab.errors import OutputNotFinite


def token_logprobs(
    forward: Forward, texts: Sequence[Sequence[int]], edit: Edit | None, top: int
) -> Task[list[list[Logprobs]]]:
    """For each text, the `Logprobs` of all its tokens but the first, each with the `top` likeliest."""
    found: list[list[Logprobs]] = [[] for _ in texts]
    scored = [index for index, text in enumerate(texts) if len(text) > 1]
    for batch in forward.batches([len(texts[index]) - 1 for index in scored]):
        members = [scored[at] for at in batch]
        hidden = forward.hidden_states([Row(texts[index][:-1], edit) for index in members])
        following = [(index, token) for index in members for token in texts[index][1:]]
        for start in range(0, len(following), LOGIT_ROWS):
            yield sum(map(bool, found)) / len(texts)
            owners, tokens = zip(*following[start : start + LOGIT_ROWS], strict=True)
            logits = forward.logits(hidden[start : start + len(tokens)])
            if not logits.sum().isfinite():
                raise OutputNotFinite
            for index, logprobs in zip(owners, Logprobs.of(logits, tokens, top), strict=True):
                found[index].append(logprobs)
    return found
