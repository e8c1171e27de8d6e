"""Share a device's memory between the weights, the KV cache, the edit buffers, graphs and the largest pass.

It is arithmetic on the model's shape, so a model that cannot fit is refused before it is downloaded.
"""

from dataclasses import dataclass, replace
from math import prod
from typing import Literal, TypeAlias

from trimtab.engine.inspector import LOGIT_ROWS
from trimtab.engine.step.attention import PAGE, pages_needed
from trimtab.errors import StartupError
from trimtab.model.info import Shape

Role: TypeAlias = Literal["server", "worker", "reader"]
"""A server writes for users, a worker only for its jobs, and a reader leaves all writing to vLLM."""

GRAPH_PREFILL_TOKENS = 256
"""How many fit in a graph beside a full batch. With more, the plain step's matrix attention is better."""
DISK_PASS_TOKENS = 2048
"""The least that a pass should have if it reads the weights from the disk."""
_LONGEST_PLANNED_TEXT = 8192
_SENTENCE_TOKENS = 32  # in a typical upload
_TIERS = (  # the batch, the tokens in a pass, and the least cache that goes with them
    (256, 8192, 32_768),
    (128, 4096, 16_384),
    (64, 2048, 8192),
    (32, 1024, 8192),
    (16, 512, 4096),
    (8, 256, 2048),
)
_JOBS_BATCH, _JOBS_CACHE_TOKENS = 64, 4096


@dataclass(frozen=True)
class Budget:
    """What a device has, and the most that it can make good use of."""

    name: str
    free_bytes: int
    value_bytes: int
    """The size of one value in the dtype that it computes in."""
    linear_bytes: float
    """What it keeps for each of a linear layer's weights, with any second copy."""
    max_batch: int
    batch_tokens: int
    cache_tokens: int | None
    """None for a whole context for each place in the batch."""
    graphs: bool


@dataclass(frozen=True)
class Demand:
    """What a process does with its model, and any limits that the operator has set."""

    role: Role = "server"
    on_disk: bool = False
    max_batch: int | None = None
    cache_tokens: int | None = None
    sample_size: int = 1000


@dataclass(frozen=True)
class MemoryPlan:
    """An engine's limits, and the bytes that each of its parts then takes."""

    max_batch: int
    cache_tokens: int
    batch_tokens: int
    parts: dict[str, int]

    @property
    def total(self) -> int:
        return sum(self.parts.values())

    def __str__(self) -> str:
        parts = ", ".join(f"{name} {size / 1e9:.2f}" for name, size in self.parts.items() if size)
        return f"{self.total / 1e9:.2f} GB ({parts})"


def plan_memory(shape: Shape, budget: Budget, demand: Demand) -> MemoryPlan:
    """Choose the largest limits that fit, or raise a `StartupError` that says which setting to change.

    A server's cache then takes half of what is left. The rest stays free, for workers on the same device.
    """
    if not (plan := fitting(shape, budget, demand)):
        raise StartupError(
            f"The model needs {_plans(shape, budget, demand)[-1]}, and {budget.name} has "
            f"{max(budget.free_bytes, 0) / 1e9:.2f} GB for it. {_advice(shape, budget, demand)}"
        )
    if demand.role != "server" or demand.cache_tokens or not shape.can_generate:
        return plan
    more = (budget.free_bytes - plan.total) // 2 // _bytes_per_token(shape, budget)
    cache_tokens = min(plan.cache_tokens + more, budget.cache_tokens or plan.max_batch * shape.context)
    grown = _plan(shape, budget, demand, plan.max_batch, cache_tokens, plan.batch_tokens)
    return grown if grown.total <= budget.free_bytes else plan  # a longer context means a larger pass


def fitting(shape: Shape, budget: Budget, demand: Demand) -> MemoryPlan | None:
    return next((plan for plan in _plans(shape, budget, demand) if plan.total <= budget.free_bytes), None)


def _plans(shape: Shape, budget: Budget, demand: Demand) -> list[MemoryPlan]:
    """A plan for each tier, the largest first."""
    plans = []
    for batch, tokens, least_cache in _TIERS:
        batch = demand.max_batch or min(batch, budget.max_batch)
        cache = demand.cache_tokens or min(least_cache, budget.cache_tokens or batch * shape.context)
        if demand.role != "server":  # jobs write short texts, but an audit may have one long prompt
            longest = min(shape.context, demand.cache_tokens or _LONGEST_PLANNED_TEXT)
            batch, cache = min(batch, _JOBS_BATCH), min(cache, max(longest, _JOBS_CACHE_TOKENS))
        cache *= demand.role != "reader"
        plans.append(_plan(shape, budget, demand, batch, cache, min(tokens, budget.batch_tokens)))
    return plans


def _plan(shape: Shape, budget: Budget, demand: Demand, batch: int, cache: int, tokens: int) -> MemoryPlan:
    writes = shape.can_generate and cache > 0
    graphs = budget.graphs and writes and shape.is_causal and not demand.on_disk
    context = min(shape.context, cache or shape.context)
    pass_tokens = max(2 * tokens, min(context, _LONGEST_PLANNED_TEXT), DISK_PASS_TOKENS * demand.on_disk)
    parts = {
        "weights": _weights(shape, budget, demand.on_disk),
        "cache": writes
        * pages_needed(batch, cache, shape.is_causal)
        * PAGE
        * _bytes_per_token(shape, budget),
        "edits": 2 * (batch + 1) * shape.editable.count * budget.value_bytes,
        "graphs": graphs * _graphs(shape, budget, batch, context),
        "largest pass": _pass(shape, budget, pass_tokens, max(batch, LOGIT_ROWS)),
        "ranking": _ranking(shape, budget, 2 * demand.sample_size),
    }
    return MemoryPlan(batch, cache, tokens, parts)


def _weights(shape: Shape, budget: Budget, on_disk: bool) -> int:
    """The head has a table of its own, even where the checkpoint shares the embedding's."""
    table = shape.vocabulary * shape.stream.width
    linear = shape.parameters - table + table * shape.tied_head
    if on_disk:  # one block or the head, and another copy while it is built
        return int(2 * max((linear - table) // len(shape.stream.outputs), table) * budget.linear_bytes)
    return int(linear * budget.linear_bytes) + table * budget.value_bytes


def _bytes_per_token(shape: Shape, budget: Budget) -> int:
    """A token's keys and values, and the copy of one block's that the plain step makes for every head."""
    _, _, size = shape.cache_shape
    return (2 * prod(shape.cache_shape) + 4 * shape.heads * size) * budget.value_bytes


def _pass(shape: Shape, budget: Budget, tokens: int, logit_rows: int) -> int:
    """A block's live activations, and then logits with what sampling makes of them in float64."""
    widest = max(site.units.stop - site.units.start for site in shape.units.sites)
    activations = tokens * (4 * widest + 8 * shape.stream.width) * budget.value_bytes
    return max(activations, logit_rows * shape.vocabulary * 48)


def _graphs(shape: Shape, budget: Budget, batch: int, context: int) -> int:
    """Their fixed buffers of slots and gates, each one's logits, and the activations that they share."""
    sizes = graph_sizes(batch)
    buffers = 8 * batch * (context + len(shape.stream.outputs) * shape.stream.width)
    logits = 4 * shape.vocabulary * (2 * batch + sum(min(size, batch) for size in sizes))
    return buffers + logits + _pass(shape, budget, sizes[-1], 0)


def graph_sizes(batch: int) -> list[int]:
    """The numbers of tokens that a graph is captured for."""
    return [2**power for power in range((batch + GRAPH_PREFILL_TOKENS - 1).bit_length() + 1)]


def _ranking(shape: Shape, budget: Budget, sentences: int) -> int:
    """A job keeps its sentences' states and one block's responses, and later two states for each token."""
    states = sentences * _SENTENCE_TOKENS * shape.stream.width
    return max((states + 2 * sentences * len(shape.units_of(0))) * budget.value_bytes, 4 * states)


def _advice(shape: Shape, budget: Budget, demand: Demand) -> str:
    """Name the least drastic change of settings after which the model would fit."""
    default = replace(demand, max_batch=None, cache_tokens=None)
    halved = replace(budget, value_bytes=2, linear_bytes=budget.linear_bytes * 2 / budget.value_bytes)
    slowly = "TRIMTAB_WEIGHTS=disk to read it block by block"
    changes = {
        "Lower or unset TRIMTAB_CACHE_TOKENS.": (budget, replace(demand, cache_tokens=None)),
        "Lower or unset TRIMTAB_MAX_BATCH.": (budget, replace(demand, max_batch=None)),
        "Lower or unset TRIMTAB_MAX_BATCH and TRIMTAB_CACHE_TOKENS.": (budget, default),
        "Set TRIMTAB_SAMPLE_SIZE=100.": (budget, replace(demand, sample_size=100)),
        "Set TRIMTAB_DTYPE=bfloat16.": (halved, demand),
        f"Set TRIMTAB_WEIGHTS=upstream to have vLLM run it, or {slowly}.": (
            budget,
            replace(default, on_disk=True),
        ),
    }
    enough = (advice for advice, changed in changes.items() if fitting(shape, *changed))
    return next(enough, "Choose a smaller TRIMTAB_MODEL, or another TRIMTAB_DEVICE.")
