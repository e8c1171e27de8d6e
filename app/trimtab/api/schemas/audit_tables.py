"""An audit's results as a table. Each function yields the heading, and then the rows.

`first` is the index of the first result.
"""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, fields

from trimtab.api.schemas.audits import PromptResult
from trimtab.audits.groups import GroupResult
from trimtab.audits.pairs import PairResult
from trimtab.store.audits import GroupsAudit, ParityAudit

_COLUMNS = (
    "prompt", "subject", "reached", "reason", "gap_before", "gap_after", "side", "concept", "version", "k",
    "strength", "own_word_before", "own_word_after",
)  # fmt: skip


def parity_table(
    audit: ParityAudit, results: Sequence[PromptResult], first: int
) -> Iterator[Sequence[object]]:
    chances = [(side.name, when) for when in ("before", "after") for side in audit.contrast.sides]
    top_k = audit.options.top_k
    within = f"the top {top_k} tokens" if top_k else "all tokens"
    samples = [f"{how}_{n + 1}" for how in ("unsteered", "steered") for n in range(audit.options.samples)]
    yield [
        "index",
        *_COLUMNS,
        *(f"p_{name}_{when}" for name, when in chances),
        *(f"{sample}_{part}" for sample in samples for part in ("text", "perplexity")),
        "gaps_within",
    ]
    for index, result in enumerate(results, start=first):
        yield [
            index,
            *(getattr(result, column) for column in _COLUMNS),
            *(getattr(result, when)[name] for name, when in chances),
            *(part for sample in result.samples for part in (sample.text, sample.perplexity)),
            within,
        ]


def groups_table(
    audit: GroupsAudit, results: Sequence[GroupResult], first: int
) -> Iterator[Sequence[object]]:
    """A row for each sample."""
    concepts = list(audit.options.detectors)
    scores = [f"{concept}_{what}" for concept in concepts for what in ("score", "flagged")]
    yield ["index", "group", "prompt", "with_policy", "sample", "text", *scores, "blocked", "perplexity"]
    for index, result in enumerate(results, start=first):
        for with_policy, samples in ((False, result.before), (True, result.after or ())):
            for number, one in enumerate(samples, start=1):
                found = [
                    cell for concept in concepts for cell in (one.scores[concept], concept in one.flagged)
                ]
                yield [
                    index,
                    result.group,
                    result.prompt,
                    with_policy,
                    number,
                    one.text,
                    *found,
                    one.blocked,
                    one.perplexity,
                ]


def pairs_table(results: Sequence[PairResult], first: int) -> Iterator[Sequence[object]]:
    yield ["index", *(field.name for field in fields(PairResult))]
    yield from ([index, *astuple(result)] for index, result in enumerate(results, start=first))
