"""Manage stored policies, and work out which interventions, guards and balance apply to a request."""

import re
from dataclasses import dataclass, replace
from datetime import datetime

from trimtab.concepts.starters import MODERATION
from trimtab.errors import InvalidRequest, NoGuards, NotOnVllm, PolicyNotFound
from trimtab.guards.specs import GuardSpec
from trimtab.policy import Asker, Policy, PolicyRequest, refusal
from trimtab.service.detection import Detection
from trimtab.service.steering import Contrasts, Steering
from trimtab.store.paging import Page, Paging
from trimtab.store.policies import PolicyStore
from trimtab.store.records import NamedPolicy

_OPENAIS = re.compile(r"(omni|text)-moderation(-(latest|stable|[0-9-]+))?")


@dataclass(frozen=True)
class Policies:
    """The operations behind `/policies`, and the lookup of the policy that applies to a request."""

    model: str
    """The served model's name."""
    store: PolicyStore
    steering: Steering
    detection: Detection
    contrasts: Contrasts
    has_upstream: bool
    on_vllm: bool
    """Whether the upstream runs the served model. It then answers all of /v1, and can be steered."""

    def put(self, name: str, policy: Policy) -> None:
        """Create or replace a policy.

        It is resolved first, as for a request, so that a policy which cannot run never replaces one that can.
        """
        if name == self.model:
            raise InvalidRequest(f"{name} is the name of the served model. Give the policy another.")
        if policy.upstream_model or self.on_vllm:
            self._check_for_upstream(policy)
        elif policy.retries:
            raise InvalidRequest(
                "retries needs an upstream_model. The served model's answer is rewound instead.",
                field="retries",
            )
        if policy.interventions or policy.balance is not None:
            plan, _ = self.steering.resolve(policy.interventions)
            if policy.balance is not None:
                self.contrasts.solver(policy.balance, plan)
        if policy.twins:
            self.steering.writer.model.check_can_mix()
        self.detection.guard_set(policy, Asker(name))
        self.store.put(name, policy)

    def get(self, name: str) -> NamedPolicy:
        if found := self.store.find(name):
            return found
        raise PolicyNotFound(
            f"There is no policy {name!r}. GET /policies lists those there are; "
            f"the served model is {self.model!r}."
        )

    def all(self, paging: Paging) -> Page[NamedPolicy]:
        return self.store.all(paging)

    def delete(self, name: str) -> None:
        self.store.delete(self.get(name).name)

    def for_served_model(self, request: PolicyRequest) -> Policy:
        """Return what applies to a request: its stored policy, if any, with its own additions.

        The policy is read for each request, so that a change reaches every server's next answer.
        """
        request.check_additions()
        if request.policy is None:
            return request.own
        stored = self.get(request.policy).policy
        if stored.upstream_model:
            self._check_for_upstream(stored)
            raise InvalidRequest(
                f"The policy {request.policy} is answered by the upstream, and so only through "
                "/v1/chat/completions, /v1/completions and /v1/responses."
            )
        request.check_guards(stored)
        return request.added_to(request.policy, stored)

    def answered_upstream(self, model: str, key_policy: str | None) -> NamedPolicy | None:
        """Return the policy that applies to a request for `model`, if the upstream answers for it."""
        if not key_policy and model == self.model:
            stored = NamedPolicy(model, Policy(), datetime.min, starter=False)
        else:
            stored = self.get(key_policy or model)
        if self.on_vllm and not stored.policy.upstream_model:
            return replace(stored, policy=replace(stored.policy, upstream_model=self.model))
        return stored if stored.policy.upstream_model else None

    def for_upstream(self, stored: NamedPolicy, request: PolicyRequest) -> Policy:
        """Add a request's own fields to a policy that `answered_upstream` gave.

        A pinned key may name the upstream's model, as its backend did before it was guarded.
        """
        if request.named in (self.model, stored.policy.upstream_model):
            request = replace(request, named=stored.name)
        request.check_additions()
        self._check_for_upstream(policy := request.added_to(stored.name, stored.policy))
        return policy

    def _check_for_upstream(self, policy: Policy) -> None:
        if not self.has_upstream:
            detail = "upstream_model needs a server to ask. Set TRIMTAB_UPSTREAM_URL, and restart."
            raise InvalidRequest(detail, field="upstream_model")
        if self.on_vllm and policy.redraws:
            raise NotOnVllm.for_balance(policy.redraws)
        if not self.on_vllm and (field := "interventions" if policy.interventions else policy.redraws):
            detail = (
                f"{field}: the upstream's model cannot be steered from here, so it takes only guards. "
                "vLLM can be steered, with TRIMTAB_WEIGHTS=upstream."
            )
            raise InvalidRequest(detail, field=field)

    def for_guardrail(self, name: str | None, key_policy: str | None) -> NamedPolicy:
        """Return the policy that judges another proxy's chats: the key's, the named, or `moderation`."""
        PolicyRequest(Policy(), name, key_policy).check_additions()
        stored = self.get(key_policy or name or MODERATION)
        stored = stored if stored.policy.allow else self.with_guards(stored.name)
        return replace(stored, policy=stored.policy.for_messages().in_force())

    def with_guards(self, name: str) -> NamedPolicy:
        if not (stored := self.get(name)).policy.guards:
            raise NoGuards(f"The policy {name} has no guards, so nothing can be checked.")
        return stored

    def for_detection(self, name: str, key_policy: str | None) -> tuple[Policy, list[GuardSpec]]:
        """Return the policy for `/detect` or a scan, and the strictest of its guards on each concept."""
        PolicyRequest(Policy(), name, key_policy).check_additions()
        policy = self.with_guards(name).policy.in_force()
        if len(chosen := {guard.concept: guard for guard in policy.guards}) < len(policy.guards):
            members = self.detection.scorers.resolve("guards", policy.guards)
            pairs = zip(policy.guards, (applied.threshold for _, applied in members), strict=True)
            for guard, _ in sorted(pairs, key=lambda pair: (pair[0].action == "block", -pair[1])):
                chosen[guard.concept] = guard
        return policy, list(chosen.values())

    def for_moderation(self, request: PolicyRequest) -> tuple[str | None, Policy]:
        """Return the policy that a moderation protocol checks a text with, after its name if it has one.

        The name of one of OpenAI's models means the policy `moderation`, unless a policy has that name.
        """
        named = request.named
        if request.key_policy or not (named in (None, self.model) or _OPENAIS.fullmatch(named or "")):
            stored: NamedPolicy | None = self.get(request.policy or MODERATION)
        else:
            stored = next(filter(None, (self.store.find(one) for one in (named, MODERATION) if one)), None)
        if stored and stored.starter and request.own.guards and request.policy != stored.name:
            stored = None  # a caller that brings guards gets none that nobody asked for
        name = stored.name if stored else None
        if (policy := request.added_to(stored.name, stored.policy) if stored else request.own).guards:
            return name, policy
        raise NoGuards(
            f"The policy {name} has no guards, so nothing can be checked."
            if name
            else f"Nothing can be checked. Name a policy as the model, or PUT /policies/{MODERATION}."
        )

    def check_changeable(self, concept: str, key_policy: str | None) -> None:
        """Refuse a pinned key's change to a concept that a policy uses, which would change the policy."""
        for one in self.store.all(Paging()).items if key_policy else ():
            if key_policy and any(used.name == concept for used in one.policy.concepts):
                raise refusal(key_policy, f"It cannot change {concept}, which a policy uses.")
