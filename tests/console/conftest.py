"""Every page is watched: a console error, an uncaught error or a request to another host fails its test."""

import re
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.browser import chromium
from tests.serving import serving
from tests.spotting import spot
from tests.tiny import BOATS, CATS, RAIN
from tests.upstream.scripted import Scripted

expect.set_options(timeout=60_000)


@pytest.fixture(scope="session")
def upstream():
    with Scripted() as upstream:
        yield upstream


@pytest.fixture(scope="session")
def shared_server(tiny_gpt2, upstream, tmp_path_factory):
    settings = {"stored_experts": 40, "upstream_url": upstream.url, "max_rewinds": 2}
    with serving(tiny_gpt2, tmp_path_factory.mktemp("data"), **settings) as server:
        server.learn("cats", CATS, BOATS)
        server.learn("man", BOATS, RAIN)
        server.learn("woman", RAIN, BOATS)
        spot(server, "zork")
        yield server


@pytest.fixture
def server(shared_server):
    """It has `cats`, `man`, `woman`, and `zork`, which flags its own name. What a test adds is deleted.

    A name's version numbers go on after that, so a test that counts on them needs a name of its own.
    """
    yield shared_server
    for kind in ("decisions", "policies", "scans", "audits", "concepts"):
        for item in shared_server.ok("GET", f"/{kind}?limit=1000")["items"]:
            if (name := item.get("name") or item["id"]) not in ("cats", "man", "woman", "zork"):
                shared_server.delete(f"/{kind}/{name}").raise_for_status()


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    @contextmanager
    def visiting(server, view="", refusals=(), **options):
        """Chromium itself logs each answer of 400 or more, so a test that provokes some lists them."""
        home, errors, elsewhere = f"{server.base_url}/", [], []
        with browser.new_context(permissions=["clipboard-read", "clipboard-write"], **options) as context:
            page = context.new_page()
            page.on(
                "console",
                lambda line: errors.append(line.text) if line.type in ("error", "warning") else None,
            )
            page.on("pageerror", lambda error: errors.append(error.message))
            page.on("request", lambda sent: None if sent.url.startswith(home) else elsewhere.append(sent.url))
            page.goto(f"{home}#{view}")
            yield page
        logged = "^Failed to load resource: (the server responded with a status of )?"
        found = [re.sub(logged, "", error).partition(" (")[0] for error in errors]
        assert (found, elsewhere) == ([*map(str, refusals)], [])

    return visiting
