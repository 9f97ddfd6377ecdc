import pytest

from tests.serving.browser import browser_window


@pytest.fixture(scope="module")
def browser():
    with browser_window() as window:
        yield window


@pytest.fixture
def window(browser):
    """A page that stayed open would go on asking its server, whose port another test may get."""
    yield browser
    for page in browser.pages:
        page.close()
