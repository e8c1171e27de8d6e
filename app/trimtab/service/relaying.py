"""The one path from a request for text to the upstream."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any

from trimtab.errors import check_limit
from trimtab.policy import PolicyRequest
from trimtab.service.detection import Detection
from trimtab.service.policies import Policies
from trimtab.settings import Limits
from trimtab.store.records import NamedPolicy
from trimtab.upstream.choices import Describe, Exchange
from trimtab.upstream.relay import Relay, Streamed
from trimtab.upstream.request import read_request
from trimtab.upstream.server import Reply, Upstream


@dataclass(frozen=True)
class Relaying:
    """Has the upstream answer requests, under their policy's guards."""

    upstream: Upstream
    policies: Policies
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
    ) -> Reply | Streamed:
        """`body` lacks Trimtab's own fields. A stream lasts until `cleanup` closes."""

        def prepare() -> tuple[Exchange, list[str]]:
            policy = self.policies.for_upstream(stored, asked)
            contents, n = read_request(body, chat, policy), body.get("n") or 1
            check_limit("n * prompts", n * len(contents.stems), self.limits.max_n)
            screen = self.detection.screen(policy, stored.name, asked.caller)
            sent = body | {"model": policy.upstream_model}
            return Exchange(chat, sent, policy, screen, describe, contents.stems, n), contents.texts

        exchange, texts = await asyncio.to_thread(prepare)
        return await Relay(self.upstream, exchange, await exchange.screen.judge("prompt", texts)).answer(
            cleanup
        )
