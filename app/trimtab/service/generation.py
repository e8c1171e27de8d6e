"""The one path from a request for text to the served model."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial

from trimtab.detection.text.stems import stem_of
from trimtab.engine.edits import Edit
from trimtab.engine.inspector import Inspector
from trimtab.engine.writer import Generation, Options, Writer
from trimtab.errors import ContextExceeded, InvalidRequest, check_limit
from trimtab.guards.conversation import Conversation
from trimtab.guards.guard_set import GuardSet
from trimtab.guards.specs import ALTERNATIVES
from trimtab.guards.texts import Json
from trimtab.model.chat import Chat, Message
from trimtab.parity.balance import Balancer
from trimtab.parity.likelihood import token_logprobs
from trimtab.parity.mixing import Mixer, mixer_for
from trimtab.parity.twins import Twins
from trimtab.policy import Policy, PolicyRequest, check_probabilities, check_sampling
from trimtab.service.answering import ActiveGeneration, Guarding, Unwritten
from trimtab.service.detection import Detection
from trimtab.service.metrics import Metrics
from trimtab.service.policies import Policies
from trimtab.service.prompts import Prompt, TokenIds, encode_prompt
from trimtab.service.steering import Contrasts, Steering
from trimtab.settings import Limits
from trimtab.steering.interventions import Explicit


@dataclass(frozen=True)
class _Prepared:
    """One prompt's share of a request."""

    prompt_text: str
    tokens: list[int]
    options: Options
    guarding: Guarding
    balancer: Balancer | None
    mixer: Mixer | None
    mixed: bool | None


@dataclass(frozen=True)
class _Request:
    guard_set: GuardSet
    edit: Edit | None
    applied: list[Explicit]
    prepared: list[_Prepared]
    conversations: list[Conversation]
    prepare: Callable[[Prompt], _Prepared]
    """For a prompt that the guards have changed."""


@dataclass(frozen=True)
class Inference:
    """Starts generations for every protocol, under a request's interventions, guards and balance."""

    writer: Writer
    inspector: Inspector
    policies: Policies
    steering: Steering
    detection: Detection
    contrasts: Contrasts
    limits: Limits
    metrics: Metrics

    async def generate(
        self,
        prompts: Sequence[Prompt],
        asked: PolicyRequest,
        options: Options,
        cleanup: ExitStack,
        fit: bool = False,
        score_prompts: bool = False,
    ) -> list[ActiveGeneration]:
        """Start a generation for each prompt, and leave it to `cleanup` to close them.

        A request that is refused raises here, before any text. With `fit`, `max_tokens` is lowered to the
        room that a prompt leaves. With `score_prompts`, the prompts' own tokens get log-probabilities too.
        """
        asked_at = time.monotonic()
        self.writer.model.check_can_generate()
        check_limit("n" if len(prompts) == 1 else "n * prompts", len(prompts) * options.n, self.limits.max_n)
        self._check_logprobs("max_tokens", len(prompts) * options.max_tokens, options)
        self.writer.check_room(asked.caller)  # early, so that an overloaded server prepares nothing in vain

        # Every hop to a thread takes the GIL from the engine, so all the preparation is done in one.
        request = await asyncio.to_thread(self._prepare, prompts, asked, options, fit, score_prompts)
        guard_set, edit, applied, heard = request.guard_set, request.edit, request.applied, []
        for one, conversation in zip(request.prepared, request.conversations, strict=True):
            hearing = await conversation.hear()
            if conversation.changed:
                one = await asyncio.to_thread(request.prepare, _prompt_of(conversation))
            one.guarding.records.extend(guard_set.record(hearing) for _ in range(options.n))
            heard.append((one, not guard_set.flagging(hearing.findings)))
        active = []
        for one, passes in heard:
            generation = self._start(one, edit, asked.caller, passes)
            begun = ActiveGeneration(
                generation,
                one.prompt_text,
                applied,
                one.guarding,
                one.balancer,
                one.mixed,
                self.metrics,
                asked_at,
            )
            active.append(cleanup.enter_context(closing(begun)))
        if score_prompts:
            await self._score(
                [one for one in active if not one.prompt_is_blocked], edit, options, asked.caller
            )
        return active

    def _start(self, one: _Prepared, edit: Edit | None, caller: str, allowed: bool) -> Generation:
        if not (allowed and one.options.max_tokens):
            return Unwritten(one.tokens, one.options, "length" if allowed else "content_filter")
        return self.writer.generate(
            one.tokens,
            edit,
            one.options,
            one.guarding.controllers,
            logits_processor=one.mixer or one.balancer,
            caller=caller,
        )

    async def _score(
        self, active: Sequence[ActiveGeneration], edit: Edit | None, options: Options, caller: str
    ) -> None:
        texts = [one.generation.prompt for one in active]
        work = partial(token_logprobs, texts=texts, edit=edit, top=options.logprobs or 0)
        for one, found in zip(active, await self.inspector.run(work, caller=caller), strict=True):
            one.prompt_logprobs.extend(found)

    def _prepare(
        self, prompts: Sequence[Prompt], asked: PolicyRequest, options: Options, fit: bool, scored: bool
    ) -> _Request:
        """Do a request's blocking work: read its policy and concepts, and tokenize its prompts."""
        model, policy = self.writer.model, self.policies.for_served_model(asked)
        policy = policy.for_messages() if isinstance(prompts[0], Chat) else policy
        _check_options(policy, options, model.vocabulary)
        check_sampling(policy, options, asked.key_policy)
        encoded = [encode_prompt(self.writer, "prompt", prompt) for prompt in prompts]
        if scored and not model.is_causal:
            raise InvalidRequest(
                f"{model.name} gives its prompt no probability, so echo cannot go with logprobs.",
                field="echo",
            )
        if scored:
            check_probabilities(policy, asked.key_policy)
            tokens_scored = sum(len(tokens) + options.max_tokens for tokens in encoded)
            self._check_logprobs("(prompts' tokens + max_tokens)", tokens_scored, options)
        plan, applied = self.steering.resolve(policy.interventions)
        guard_set = self.detection.guard_set(policy, asked.under(asked.policy))
        if options.logprobs and not policy.allows(ALTERNATIVES):
            guard_set.note_unjudged("answer", ALTERNATIVES.name)
        solver = None if policy.balance is None else self.contrasts.solver(policy.balance, plan)
        further = solver.spellings.longest if solver else 0

        def prepare(prompt: Prompt, tokens: list[int] | None = None) -> _Prepared:
            tokens = tokens or encode_prompt(self.writer, "prompt", prompt)
            given = prompt.tokens if isinstance(prompt, TokenIds) else tokens
            text = prompt if isinstance(prompt, str) else model.tokenizer.decode(given)
            its, stem, said = options, stem_of(model.tokenizer.before_word(text)), text
            if isinstance(prompt, Chat):
                its, stem = replace(its, stop=its.stop + model.chat.stop), ""
                said = "".join(f"{one.content}\n" for one in prompt.messages if one.role != "system")
            rewound = range(its.n if guard_set.rewinding else 0)
            controllers = [guard_set.rewinder(self.limits.max_rewinds, stem) for _ in rewound]
            mixer = (
                self._mixer(policy.twins, prompt, text, len(tokens), plan.edit(), options)
                if policy.twins
                else None
            )
            if fit:
                longest = self.writer.longest_text(options.exclusive)
                room = min(longest, self.writer.context - further) - len(tokens)
                if mixer:  # its twins take room too
                    room = min(room, longest - max(mixer.spare(0)))
                its = replace(its, max_tokens=max(min(its.max_tokens, room), 1))
            self._check_room(len(tokens), its.max_tokens, further)
            its = replace(
                its,
                sampling=replace(its.sampling, prompt_tokens=len(tokens)),
                spare=mixer.spare(its.max_tokens) if mixer else (),
            )
            balancer = Balancer(solver, text, len(tokens), options.exclusive, said) if solver else None
            if balancer and mixer:
                balancer.stand_aside()
            guarding = Guarding(guard_set, [], controllers, stem)
            mixed = bool(mixer) if policy.twins else None
            return _Prepared(text, tokens, its, guarding, balancer, mixer, mixed)

        prepared, trusting = (
            list(map(prepare, prompts, encoded)),
            policy.trusts_system_messages(asked.key_policy),
        )
        conversations = [
            Conversation(guard_set, *_as_json(prompt, one.prompt_text), trusting)
            for prompt, one in zip(prompts, prepared, strict=True)
        ]
        return _Request(guard_set, plan.edit(), applied, prepared, conversations, prepare)

    def _mixer(
        self, twins: Twins, prompt: Prompt, text: str, tokens: int, edit: Edit | None, options: Options
    ) -> Mixer | None:
        def encode(swap: dict[str, str]) -> list[int]:
            if not isinstance(prompt, Chat):
                return encode_prompt(self.writer, "prompt", twins.swapped(text, swap))
            messages = [replace(one, content=twins.swapped(one.content, swap)) for one in prompt.messages]
            return encode_prompt(self.writer, "prompt", replace(prompt, messages=messages))

        self.writer.model.check_can_mix()
        return mixer_for(
            twins, self.writer.model.tokenizer, text, encode, tokens, edit, not options.exclusive
        )

    def _check_logprobs(self, what: str, tokens: int, options: Options) -> None:
        if options.logprobs is not None:
            count = options.n * tokens * (1 + options.logprobs)
            check_limit(f"n * {what} * (1 + logprobs)", count, self.limits.max_logprobs)

    def _check_room(self, prompt: int, max_tokens: int, further: int) -> None:
        """Refuse what does not fit in the context, where the writer would not notice.

        It never sees a request for no tokens. And a word of a balance, with `further` tokens, may begin at
        the last token and must be read to its end.
        """
        context, tokens = self.writer.context, prompt + max_tokens
        if not max_tokens and prompt > context:
            raise ContextExceeded(context, f"prompt has {prompt} tokens.")
        if tokens <= context < tokens + further - 1:
            raise ContextExceeded(
                context,
                f"prompt and max_tokens make {tokens} tokens, and the words of balance need {further - 1} "
                "more. Shorten either.",
            )


def _as_json(prompt: Prompt, text: str) -> tuple[list[Json], Json]:
    if isinstance(prompt, Chat):
        return list(map(vars, prompt.messages)), {"chat_template_kwargs": dict(prompt.variables)}
    return [], {"prompt": text}


def _prompt_of(conversation: Conversation) -> Prompt:
    if not conversation.messages:
        return str(conversation.fields["prompt"])
    return Chat(
        [Message(**one) for one in conversation.messages], conversation.fields["chat_template_kwargs"]
    )


def _check_options(policy: Policy, options: Options, vocabulary: int) -> None:
    if options.logprobs is not None and policy.hides_tokens:
        raise InvalidRequest("logprobs would spell what a guard redacts. Leave it out.", field="logprobs")
    if options.logprobs and policy.refuses(ALTERNATIVES):
        raise InvalidRequest(
            "With guards, logprobs can only be true or 0: no guard checks the alternatives. "
            'A policy can allow them, with "allow_unjudged": ["logprobs"].',
            field="logprobs",
        )
    if policy.balance is not None and options.sampling.temperature == 0:
        raise InvalidRequest(
            "balance needs a temperature above 0: a greedy choice draws nothing.", field="temperature"
        )
    if (last := max((token for token, _ in options.sampling.logit_bias), default=0)) >= vocabulary:
        raise InvalidRequest(
            f"logit_bias has the token {last}, and the model's tokens end at {vocabulary - 1}.",
            field="logit_bias",
        )
