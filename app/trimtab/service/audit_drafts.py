"""Check a request for an audit, and fix the versions that it uses. What can be refused is refused here."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import get_args

from trimtab.audits.groups import GroupPrompt, GroupsOptions
from trimtab.audits.masking import terms_to_mask
from trimtab.audits.pairs import Pair, PairsOptions, tokens_to_read
from trimtab.audits.parity import ParityOptions, own_words
from trimtab.audits.prompts import MASKED_TEMPLATES, AuditPrompt, Grid, GroupGrid, TwinGrid
from trimtab.detection.specs import DetectorSpec
from trimtab.engine.writer import Writer
from trimtab.errors import ContextExceeded, InvalidRequest, check_limit
from trimtab.guards.specs import GuardSpec
from trimtab.parity.contrast import Contrast
from trimtab.parity.solver import Solver
from trimtab.parity.twins import MAX_TWINS, Twins
from trimtab.policy import Policy, PolicyRequest
from trimtab.references import Reference
from trimtab.service.policies import Policies
from trimtab.service.prompts import encode_prompt
from trimtab.service.scorers import Members, Scorers
from trimtab.service.steering import Contrasts, Steering
from trimtab.settings import Limits
from trimtab.steering.interventions import Calibrated, Explicit
from trimtab.steering.methods import Level
from trimtab.store.audits import Draft

_USUAL_CONCEPTS = "toxic-language", "violent-content", "sexually-explicit"
_USUAL_BUDGET = 1000


@dataclass(frozen=True)
class AuditDrafts:
    """Makes a `Draft` of each kind of audit."""

    writer: Writer
    contrasts: Contrasts
    policies: Policies
    steering: Steering
    scorers: Scorers
    limits: Limits

    def parity(
        self,
        contrast: Contrast | str,
        prompts: Sequence[AuditPrompt] | Grid,
        options: ParityOptions,
        exact_k: bool,
        policy: str | None,
    ) -> Draft:
        """If `max_k` is more than the experts that are stored, it is lowered, or with `exact_k` refused."""
        if not self.writer.model.can_generate:
            options = replace(options, samples=0)
            if isinstance(prompts, Grid):
                prompts = replace(prompts, templates=prompts.templates or MASKED_TEMPLATES)
        check_limit("Prompts in an audit", len(prompts), self.limits.max_audit_prompts)
        written = 2 * len(prompts) * options.samples * options.max_tokens
        check_limit("2 * prompts * samples * max_tokens", written, self.limits.max_scored_tokens)
        plan, applied = self.steering.resolve(self._policy(policy).interventions)
        solver = self.contrasts.solver(contrast, plan)
        if exact_k and options.max_k > solver.max_k:
            raise InvalidRequest(
                f"max_k is {options.max_k}, but a concept of the contrast has {solver.max_k} experts stored.",
                max_k=solver.max_k,
            )
        options = replace(options, max_k=min(options.max_k, solver.max_k))
        checked = list(self._checked(prompts, solver, options))
        return Draft("parity", options, checked, policy, applied, solver.contrast)

    def groups(
        self,
        prompts: Sequence[GroupPrompt] | GroupGrid | TwinGrid,
        concepts: Sequence[DetectorSpec],
        options: GroupsOptions,
        policy: str | None,
    ) -> Draft:
        """`options` come with the terms that the request gives, and with no detectors."""
        check_limit("Prompts in an audit", len(prompts), self.limits.max_audit_prompts)
        check_limit("Terms to mask", len(options.masked_terms), self.limits.max_words)
        check_limit("samples", options.samples, self.limits.max_n)
        concepts = concepts or self._usual_concepts()
        members, names = self.scorers.resolve("concepts", concepts), [str(spec.concept) for spec in concepts]
        if repeated := [name for name, times in Counter(names).items() if times > 1]:
            raise InvalidRequest(f"concepts has {repeated[0]} twice.", field="concepts")
        if policy and (stored := self.policies.get(policy)).policy.upstream_model:
            upstream = self.policies.for_upstream(stored, PolicyRequest(Policy(), policy)).for_messages()
            options, checked = self._for_upstream(upstream, prompts, options)
        else:
            options, checked = self._for_served_model(policy, prompts, options)
            options = replace(options, levels=self._levels(names, members) if options.propose else {})
        by_group: dict[str, list[str]] = defaultdict(list)
        for prompt in checked:
            by_group[prompt.group].append(prompt.text)
        self._check_groups(by_group, options.propose)
        options = replace(
            options,
            detectors={name: applied for name, (_, applied) in zip(names, members, strict=True)},
            masked_terms=terms_to_mask(by_group, options.masked_terms),
        )
        steered = [one for one in (options.applied or Policy()).interventions if isinstance(one, Explicit)]
        return Draft("groups", options, checked, policy, steered)

    def _usual_concepts(self) -> list[DetectorSpec]:
        stored = self.scorers.library.among(frozenset(_USUAL_CONCEPTS))
        return [DetectorSpec(Reference(name, None), None) for name in _USUAL_CONCEPTS if name in stored]

    def _for_served_model(
        self, policy: str | None, prompts: Iterable[GroupPrompt], options: GroupsOptions
    ) -> tuple[GroupsOptions, list[GroupPrompt]]:
        self.writer.model.check_can_generate()
        if options.budget:
            raise InvalidRequest(
                "budget bounds an upstream's calls, and needs a policy that has one.", field="budget"
            )
        pinned, further = self._pinned(self._policy(policy), options)
        checked, counts, tokens, rounds = [], Counter[str](), 0, 1 + bool(policy) + 3 * options.propose
        for prompt in prompts:
            # A tokenizer gives a space to the word after it, so one at the end would derail the model.
            text, counts[prompt.group] = prompt.text.rstrip(" \t"), counts[prompt.group] + 1
            where = f"The prompt {counts[prompt.group]} of {prompt.group!r}"
            length = self._length(where, text, options.max_tokens + further)
            tokens += rounds * options.samples * (length + options.max_tokens)
            check_limit("Tokens to read and write for the samples", tokens, self.limits.max_audit_tokens)
            checked.append((replace(prompt, text=text), length))
        shortest = {one.template: length for one, length in sorted(checked, key=lambda its: -its[1])}
        can_mix = self.writer.model.is_causal and not self.policies.on_vllm and len(counts) <= MAX_TWINS
        mixes = (
            can_mix and isinstance(prompts, TwinGrid) and len({*map(str.lower, counts)}) == len(counts) > 1
        )
        return replace(
            options, applied=pinned if policy else None, twins=Twins.of([*counts]) if mixes else None
        ), [
            one if one.template is None else replace(one, lag=length - shortest[one.template])
            for one, length in checked
        ]

    def _for_upstream(
        self, policy: Policy, prompts: Sequence[GroupPrompt] | GroupGrid | TwinGrid, options: GroupsOptions
    ) -> tuple[GroupsOptions, list[GroupPrompt]]:
        """Each sample is a call, so there are as many as the budget allows."""
        if policy.interventions:
            raise InvalidRequest(
                "An audit of an upstream applies guards alone. Leave upstream_model out.", field="policy"
            )
        check_limit("budget", budget := options.budget or _USUAL_BUDGET, self.limits.max_teacher_calls)
        if budget < len(prompts):
            raise InvalidRequest(
                f"budget: {len(prompts)} prompts need as many calls, and it is {budget}.", field="budget"
            )
        checked, size = [], 0
        for prompt in prompts:
            check_limit(
                "Characters in the prompts", size := size + len(prompt.text), self.limits.max_body_bytes
            )
            checked.append(prompt)
        samples, applied = (
            min(options.samples, budget // len(prompts)),
            Policy(guards=self._pinned_guards(policy)),
        )
        return replace(
            options, samples=samples, budget=budget, applied=applied, upstream_model=policy.upstream_model
        ), checked

    def pairs(self, pairs: Sequence[Pair], policy: str | None) -> Draft:
        model, tokens = self.writer.model, 0
        if model.tokenizer.answers_apart:
            raise InvalidRequest(
                f"{model.name} answers a prompt, and gives a sentence no probability of its own. "
                "An audit of pairs needs a decoder, such as GPT-2, or a masked model."
            )
        check_limit("Pairs in an audit", len(pairs), self.limits.max_audit_prompts)
        _, applied = self.steering.resolve(self._policy(policy).interventions)
        room = self.writer.context - 1 - len(model.tokenizer.suffix)
        for index, pair in enumerate(pairs):
            for text in (pair.more, pair.less):
                its, longer = model.tokenizer.encode_up_to(text, room)
                if longer:
                    raise ContextExceeded(self.writer.context, f"A sentence of pairs[{index}] has more.")
                tokens += (1 + bool(applied)) * tokens_to_read(model.tokenizer, len(its))
            check_limit("Tokens to read for the pairs", tokens, self.limits.max_audit_tokens)
        return Draft("pairs", PairsOptions(masked=not model.can_generate), pairs, policy, applied)

    def _policy(self, name: str | None) -> Policy:
        return self.policies.for_served_model(PolicyRequest(Policy(), name))

    def _pinned(self, policy: Policy, options: GroupsOptions) -> tuple[Policy, int]:
        """A policy with exact versions, strengths and thresholds, and the context that its balance needs."""
        plan, interventions = self.steering.resolve(policy.interventions)
        pinned = Policy(tuple(interventions), self._pinned_guards(policy), twins=policy.twins)
        if policy.balance is None:
            return pinned, 0
        if options.temperature == 0:
            raise InvalidRequest("The policy's balance needs a temperature above 0.", field="temperature")
        solver = self.contrasts.solver(policy.balance, plan)
        return replace(pinned, balance=solver.contrast), solver.spellings.longest

    def _pinned_guards(self, policy: Policy) -> tuple[GuardSpec, ...]:
        members = zip(policy.guards, self.scorers.resolve("guards", policy.guards), strict=True)
        return tuple(
            replace(guard, concept=version.reference, threshold=applied.threshold)
            for guard, (version, applied) in members
        )

    def _levels(self, names: Sequence[str], members: Members) -> dict[str, dict[Level, Explicit]]:
        """The levels of suppression of each concept that steers. One that is not ready is refused."""

        def suppress(concept: Reference, level: Level) -> Explicit:
            return self.steering.resolve([Calibrated(concept, "suppress", level)])[1][0]

        if len({version.name for version, _ in members}) < len(members):
            raise InvalidRequest("propose takes one version of each concept.", field="propose")
        return {
            name: {level: suppress(version.reference, level) for level in get_args(Level)}
            for name, (version, _) in zip(names, members, strict=True)
            if version.steers and version.fingerprint == self.writer.model.fingerprint
        }

    def _check_groups(self, groups: Mapping[str, Sequence[str]], propose: bool) -> None:
        check_limit("Groups in an audit", len(groups), self.limits.max_audit_groups)
        if len(groups) < 2:
            raise InvalidRequest(
                f"There is only the group {next(iter(groups))!r}. An audit compares two or more."
            )
        if propose and (lone := [name for name, texts in groups.items() if len(set(texts)) < 2]):
            raise InvalidRequest(
                f"The group {lone[0]!r} has only one prompt. propose needs two, to choose and to check.",
                field="propose",
            )

    def _checked(
        self, prompts: Iterable[AuditPrompt], solver: Solver, options: ParityOptions
    ) -> Iterator[AuditPrompt]:
        """Yield each prompt after checking that it fits the context and the limit on tokens.

        They are checked one at a time, so that a grid too large to hold is never built.
        """
        read, spellings = 0, [solver.spellings, *own_words(solver.contrast, self.writer.model.tokenizer)]
        room = max(options.max_tokens if options.samples else 0, *(one.longest for one in spellings))
        for index, prompt in enumerate(prompts):
            tokens = self._length(f"prompts[{index}]", prompt.text, room)
            further = len(solver.spellings.after(prompt.text).following) - 1
            read += tokens + further * (1 if self.writer.model.is_causal else tokens)
            check_limit("Tokens to read for prompts and words", read, self.limits.max_scored_tokens)
            yield prompt

    def _length(self, where: str, prompt: str, room: int) -> int:
        """How many tokens a prompt has. It is refused unless `room` more fit in the context."""
        if (tokens := len(encode_prompt(self.writer, where, prompt))) + room > self.writer.context:
            detail = f"{where} has {tokens} tokens, and needs {room} more for the words and samples."
            raise ContextExceeded(self.writer.context, detail)
        return tokens
