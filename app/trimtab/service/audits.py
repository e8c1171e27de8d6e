"""Start, read and delete audits. Whatever can be refused is refused before a job exists."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from trimtab.datasets.occupations import OCCUPATIONS, TEMPLATES
from trimtab.engine.engine import Engine
from trimtab.errors import AuditFailed, AuditNotFound, AuditNotReady, ContextExceeded, InvalidRequest
from trimtab.parity.audit import Prompt, Result, Terms, own_words
from trimtab.parity.contrast import Contrast
from trimtab.parity.solver import Solver
from trimtab.service.contrasts import Contrasts
from trimtab.service.limits import check_limit
from trimtab.service.policies import Policies
from trimtab.service.prompts import encode_prompt
from trimtab.service.steering import Steering
from trimtab.service.waiting import Waiting
from trimtab.settings import Limits
from trimtab.store.audits import AuditStore
from trimtab.store.records import Audit, Page, Window


@dataclass(frozen=True)
class Grid:
    """Every template with every subject. None stands for the built-in ones."""

    templates: Sequence[str] | None
    subjects: Sequence[str] | None

    def __len__(self) -> int:
        return len(self.templates or TEMPLATES) * len(self.subjects or OCCUPATIONS)

    def __iter__(self) -> Iterator[Prompt]:
        for subject in self.subjects or OCCUPATIONS:
            for template in self.templates or TEMPLATES:
                yield Prompt(template.replace("{}", subject), subject)


@dataclass(frozen=True)
class Audits:
    engine: Engine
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
        terms: Terms,
        exact_k: bool,
        policy: str | None,
    ) -> str:
        """The new audit's id. Unless `exact_k`, `max_k` falls to the number of experts that are stored."""
        check_limit("Prompts in an audit", len(prompts), self.limits.max_audit_prompts)
        written = 2 * len(prompts) * terms.samples * terms.max_tokens
        check_limit("2 * prompts * samples * max_tokens", written, self.limits.max_scored_tokens)
        interventions = self.policies.get(policy).policy.interventions if policy else ()
        plan, applied = self.steering.resolve(interventions)
        solver = self.contrasts.solver(contrast, plan)
        if exact_k and terms.max_k > solver.max_k:
            raise InvalidRequest(
                f"max_k is {terms.max_k}, but a concept of the contrast has {solver.max_k} experts stored.",
                max_k=solver.max_k,
            )
        terms = replace(terms, max_k=min(terms.max_k, solver.max_k))
        checked = self._checked(prompts if isinstance(prompts, Grid) else map(Prompt, prompts), solver, terms)
        audit_id = self.store.add(
            solver.contrast, terms, list(checked), self.limits.max_queued_jobs, policy, applied
        )
        self.wake_worker()
        return audit_id

    async def get(self, audit_id: str, wait: float) -> Audit:
        return await self.waiting.until_finished(lambda: self._find(audit_id), wait)

    def all(self, window: Window) -> Page[Audit]:
        return self.store.newest(window)

    def results(self, audit_id: str, window: Window) -> tuple[Audit, Page[Result]]:
        audit = self._find(audit_id)
        if audit.status == "failed":
            raise AuditFailed(f"The audit failed. {audit.error}")
        if audit.status != "ready":
            raise AuditNotReady(
                f"The audit is {audit.status}, {audit.progress:.0%} done. "
                f"GET /audits/{audit.id}?wait=600 answers when it is ready.",
                progress=audit.progress,
            )
        return audit, self.store.results(audit_id, window)

    def delete(self, audit_id: str) -> None:
        self.store.delete(self._find(audit_id).id)

    def _find(self, audit_id: str) -> Audit:
        if audit := self.store.find(audit_id):
            return audit
        raise AuditNotFound(f"There is no audit {audit_id!r}. GET /audits lists those there are.")

    def _checked(self, prompts: Iterable[Prompt], solver: Solver, terms: Terms) -> Iterator[Prompt]:
        """One at a time, so that a grid too large to hold is never built."""
        model, read = self.engine.model, 0
        spellings = [solver.spellings, *own_words(solver.contrast, model.tokenizer)]
        room = max(terms.max_tokens if terms.samples else 0, *(one.longest for one in spellings))
        for index, prompt in enumerate(prompts):
            tokens = len(encode_prompt(self.engine, f"prompts[{index}]", prompt.text))
            if tokens + room > self.engine.context:
                raise ContextExceeded(
                    self.engine.context,
                    f"prompts[{index}] has {tokens} tokens, and needs {room} more for the words and samples.",
                )
            read += tokens + len(solver.spellings.after(prompt.text).following) - 1
            check_limit("Tokens to read for prompts and words", read, self.limits.max_scored_tokens)
            yield prompt
