"""Every page is watched: a console error, an uncaught error or a request to another host fails its test."""

from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.browser import chromium

expect.set_options(timeout=60_000)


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
        logged = "Failed to load resource: the server responded with a status of "
        assert ([error.removeprefix(logged).partition(" (")[0] for error in errors], elsewhere) == (
            [*map(str, refusals)],
            [],
        )

    return visiting
