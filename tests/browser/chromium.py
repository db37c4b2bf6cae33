"""The system's own Chromium, headless, and kept from calling home."""

import os
import shutil
from contextlib import closing, contextmanager

from playwright.sync_api import sync_playwright

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_FLAGS = ("gpu", "quic", "background-networking", "component-update", "sync")


@contextmanager
def chromium():
    program = os.environ.get("TEST_CHROMIUM") or next(filter(None, map(shutil.which, _NAMES)), None)
    assert program, "the browser tests need chromium on PATH, or its path in TEST_CHROMIUM"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=[f"--disable-{flag}" for flag in _FLAGS])
        with closing(browser):
            yield browser
