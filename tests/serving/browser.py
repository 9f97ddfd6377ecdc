import os
import shutil
from contextlib import contextmanager

import pytest
from axe_playwright_python.base import AXE_SCRIPT
from playwright.sync_api import sync_playwright

PATIENCE = int(os.environ.get("FSIC_PATIENCE", 180_000))  # milliseconds; it measures no speed


@contextmanager
def browser_window(width=1280, height=800):
    """Its pages must raise no error."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        browser, errors = playwright.chromium.launch(executable_path=chromium), []
        window = browser.new_context(viewport={"width": width, "height": height})
        window.on("weberror", lambda one: errors.append(one.error))
        window.set_default_timeout(PATIENCE)
        yield window
    assert errors == []


def violations(page):
    page.evaluate(AXE_SCRIPT)
    found = page.evaluate("axe.run().then(found => found.violations)")
    return {one["id"]: [node["html"] for node in one["nodes"]] for one in found}
