import os
import shutil
from contextlib import contextmanager

import pytest
from axe_playwright_python.base import AXE_SCRIPT
from playwright.sync_api import expect, sync_playwright

from tests.serving.servers import until

PATIENCE = int(os.environ.get("FSIC_PATIENCE", 180_000))  # milliseconds; it measures no speed
expect.set_options(timeout=PATIENCE)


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


def opened(window, url, width=1280):
    page = window.new_page()
    page.set_viewport_size({"width": width, "height": 700})
    page.goto(url)
    expect(page.locator("#name")).to_contain_text(".png")
    expect(page.locator(".box:focus")).to_have_count(1)
    return page


def write(page, text, box=0):
    page.click(f".box >> nth={box}")
    page.keyboard.press("Control+a")
    page.keyboard.insert_text(text)


def accept(page, text=None):
    """The draft as it is, once there has been time to see it, or else this text."""
    name = page.inner_text("#name")
    if text is None:
        until(lambda: page.evaluate("hasBeenSeen()"))
    else:
        write(page, text)
    page.keyboard.press("Enter")
    expect(page.locator("#name:visible", has_text=name)).to_have_count(0)


def saved(page):
    expect(page.locator("#saved")).to_have_text("All saved")


def notice(page, text):
    expect(page.locator("#notice")).to_contain_text(text)
