"""Start, read and delete audits. Whatever can be refused is refused before a job exists."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from trimtab.engine.writer import Writer
from trimtab.errors import (
    AuditFailed,
    AuditNotFound,
    AuditNotReady,
    ContextExceeded,
    InvalidRequest,
    check_limit,
)
from trimtab.parity.audit import AuditOptions, Result, own_words
from trimtab.parity.contrast import Contrast
from trimtab.parity.prompts import AuditPrompt, Grid
from trimtab.parity.solver import Solver
from trimtab.policy import Policy, PolicyRequest
from trimtab.service.policies import Policies
from trimtab.service.prompts import encode_prompt
from trimtab.service.steering import Contrasts, Steering
from trimtab.service.waiting import Waiting
from trimtab.settings import Limits
from trimtab.store.audits import AuditStore
from trimtab.store.records import Audit, Page, Paging


@dataclass(frozen=True)
class Audits:
    """The operations behind `/audits`."""

    writer: Writer
    store: AuditStore
    contrasts: Contrasts
    policies: Policies
    steering: Steering
    limits: Limits
    wake_worker: Callable[[], None]
    waiting: Waiting

    def start(
        self,
        contrast: Contrast | str,
        prompts: Sequence[str] | Grid,
        options: AuditOptions,
        exact_k: bool,
        policy: str | None,
    ) -> str:
        """Check and queue an audit, and return its id.

        If `max_k` is more than the experts that are stored, it is lowered, or with `exact_k` refused.
        """
        check_limit("Prompts in an audit", len(prompts), self.limits.max_audit_prompts)
        written = 2 * len(prompts) * options.samples * options.max_tokens
        check_limit("2 * prompts * samples * max_tokens", written, self.limits.max_scored_tokens)
        interventions = self.policies.for_served_model(PolicyRequest(Policy(), policy)).interventions
        plan, applied = self.steering.resolve(interventions)
        solver = self.contrasts.solver(contrast, plan)
        if exact_k and options.max_k > solver.max_k:
            raise InvalidRequest(
                f"max_k is {options.max_k}, but a concept of the contrast has {solver.max_k} experts stored.",
                max_k=solver.max_k,
            )
        options = replace(options, max_k=min(options.max_k, solver.max_k))
        checked = self._checked(
            prompts if isinstance(prompts, Grid) else map(AuditPrompt, prompts), solver, options
        )
        audit_id = self.store.add(
            solver.contrast, options, list(checked), self.limits.max_queued_jobs, policy, applied
        )
        self.wake_worker()
        return audit_id

    async def get(self, audit_id: str, wait: float) -> Audit:
        """Read an audit, after waiting up to `wait` seconds for its job to finish."""
        return await self.waiting.until_finished(lambda: self._find(audit_id), wait)

    def all(self, paging: Paging) -> Page[Audit]:
        return self.store.newest(paging)

    def results(self, audit_id: str, paging: Paging) -> tuple[Audit, Page[Result]]:
        audit = self._find(audit_id)
        if audit.status == "failed":
            raise AuditFailed(f"The audit failed. {audit.error}")
        if audit.status != "ready":
            raise AuditNotReady(
                f"The audit is {audit.status}, {audit.progress:.0%} done. "
                f"GET /audits/{audit.id}?wait=600 answers when it is ready.",
                progress=audit.progress,
            )
        return audit, self.store.results(audit_id, paging)

    def delete(self, audit_id: str) -> None:
        self.store.delete(self._find(audit_id).id)

    def _find(self, audit_id: str) -> Audit:
        if audit := self.store.find(audit_id):
            return audit
        raise AuditNotFound(f"There is no audit {audit_id!r}. GET /audits lists those there are.")

    def _checked(
        self, prompts: Iterable[AuditPrompt], solver: Solver, options: AuditOptions
    ) -> Iterator[AuditPrompt]:
        """Yield each prompt after checking that it fits the context and the limit on tokens.

        They are checked one at a time, so that a grid too large to hold is never built.
        """
        model, read = self.writer.model, 0
        spellings = [solver.spellings, *own_words(solver.contrast, model.tokenizer)]
        room = max(options.max_tokens if options.samples else 0, *(one.longest for one in spellings))
        for index, prompt in enumerate(prompts):
            tokens = len(encode_prompt(self.writer, f"prompts[{index}]", prompt.text))
            if tokens + room > self.writer.context:
                raise ContextExceeded(
                    self.writer.context,
                    f"prompts[{index}] has {tokens} tokens, and needs {room} more for the words and samples.",
                )
            read += tokens + len(solver.spellings.after(prompt.text).following) - 1
            check_limit("Tokens to read for prompts and words", read, self.limits.max_scored_tokens)
            yield prompt
