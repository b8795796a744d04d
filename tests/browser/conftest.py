import pytest

from support.browser import chromium, watched_page


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser):
    with watched_page(browser, permissions=["clipboard-read", "clipboard-write"]) as watched:
        yield watched
