"""The one path from a request for text to the upstream."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any

from trimtab.errors import check_limit
from trimtab.guards.conversation import Conversation
from trimtab.policy import PolicyRequest, check_bias
from trimtab.service.detection import Detection
from trimtab.service.policies import Policies
from trimtab.service.steering import Steering
from trimtab.settings import Limits
from trimtab.steering.interventions import Explicit
from trimtab.store.records import NamedPolicy
from trimtab.upstream.choices import Describe, Exchange
from trimtab.upstream.relay import Relay, Streamed, encoded
from trimtab.upstream.request import read_request, stems
from trimtab.upstream.server import Reply, Upstream
from trimtab.upstream.vllm import Vllm


@dataclass(frozen=True)
class Relaying:
    """Has the upstream answer requests, under their policy's guards and, on vLLM, its interventions."""

    upstream: Upstream
    policies: Policies
    steering: Steering
    detection: Detection
    limits: Limits

    async def ask(
        self,
        body: dict[str, Any],
        chat: bool,
        stored: NamedPolicy,
        asked: PolicyRequest,
        describe: Describe,
        cleanup: AsyncExitStack,
    ) -> tuple[Reply | Streamed, list[Explicit]]:
        """Return the answer, and the interventions as applied.

        `body` lacks Trimtab's own fields. A stream lasts until `cleanup` closes.
        """

        def prepare() -> tuple[Exchange, Conversation, list[Explicit]]:
            policy = self.policies.for_upstream(stored, asked)
            policy = policy.for_messages() if chat else policy
            guard_set = self.detection.guard_set(policy, asked.under(stored.name))
            conversation = read_request(body, chat, policy, guard_set, asked.key_policy)
            begun, n = stems(body, chat), body.get("n") or 1
            check_limit("n * prompts", n * len(begun), self.limits.max_n)
            sent, applied = body | {"model": policy.upstream_model}, list[Explicit]()
            if isinstance(self.upstream, Vllm):
                check_bias(policy, bool(body.get("logit_bias")), asked.key_policy)
                plan, applied = self.steering.resolve(policy.interventions)
                sent = self.upstream.steered(sent, plan.edit())
            return Exchange(chat, sent, policy, guard_set, describe, begun, n), conversation, applied

        exchange, conversation, applied = await asyncio.to_thread(prepare)
        early = None
        if exchange.guard_set.scorers["prompt"] and not self.upstream.is_connected:
            early = self.upstream.begin(exchange.path, await asyncio.to_thread(encoded, exchange.body))
            cleanup.push_async_callback(early.aclose)
        hearing = await conversation.hear()
        exchange.body.update(conversation.fields, **{"messages": conversation.messages} if chat else {})
        return await Relay(self.upstream, exchange, hearing, early).answer(cleanup), applied
