"""A connection to the upstream opens while the prompt is judged, and carries nothing until it passes."""

import asyncio
from contextlib import aclosing
from unittest.mock import PropertyMock, patch

import pytest

from tests.driving import eventually
from tests.upstream.asking import chat
from tests.upstream.scripted import Scripted, answer
from trimtab.upstream.server import Address, Upstream


@pytest.mark.parametrize(("sent", "connections"), [(b"1", 1), (b"2", 2), (None, 1)])
def test_only_the_body_that_was_judged_is_sent(sent, connections):
    async def ask(upstream):
        async with aclosing(upstream.begin("completions", b"1")) as early:
            await asyncio.to_thread(eventually, lambda: accepted.called)
            if sent:
                async with upstream.post("completions", sent, early) as response:
                    await upstream.read(response)
        await upstream.aclose()

    with (
        Scripted() as server,
        patch.object(server, "process_request", wraps=server.process_request) as accepted,
    ):
        server.will(answer("Hi."))
        asyncio.run(ask(Upstream(Address(server.url, None, 10, 4, 10**6))))
    assert ([one.body for one in server.asked], accepted.call_count) == (
        [int(sent)] if sent else [],
        connections,
    )


@pytest.mark.parametrize(("said", "asked"), [("Hello.", 1), ("A zork.", 0)])
def test_a_blocked_prompt_never_reaches_an_upstream_that_is_connected_early(client, upstream, said, asked):
    upstream.will(answer("Hi."))
    with patch.object(Upstream, "is_connected", new_callable=PropertyMock, return_value=False):
        (choice,) = chat(client, messages=[{"role": "user", "content": said}]).json()["choices"]
    assert (len(upstream.asked), choice["finish_reason"]) == (asked, "stop" if asked else "content_filter")
