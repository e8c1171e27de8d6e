"""Debian's Chromium, driven by Playwright, that may reach one server and nothing else."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.programs import missing

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]


@contextmanager
def chromium():
    if not (program := shutil.which("chromium")):
        missing("Chromium is not installed")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=_QUIET) as browser,
    ):
        yield browser
