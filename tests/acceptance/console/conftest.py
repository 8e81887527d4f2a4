"""Real Chromium, and signing in with it."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.configs import token_of
from tests.support.programs import program
from tests.support.waiting import PATIENCE_S

DESKTOP = {"width": 1200, "height": 800}
PHONE = {"width": 375, "height": 740}


@pytest.fixture(scope="module")
def browser():
    """For one module only: Playwright keeps an event loop running that async tests cannot share."""
    chromium = program("chromium")
    expect.set_options(timeout=PATIENCE_S * 1000)
    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        launched = playwright.chromium.launch(executable_path=chromium, args=[only_loopback])
        yield launched
        launched.close()


@pytest.fixture
def sign_in(browser):
    """Call it for a page of a browser of its own. A script error or a breach of the CSP fails."""
    contexts, faults = [], []

    def note(message):
        if "Content Security Policy" in message.text:
            faults.append(message.text)

    def signed_in(gateway, subject, path="/console", viewport=DESKTOP, **options):
        contexts.append(browser.new_context(base_url=gateway.url, viewport=viewport, **options))
        page = contexts[-1].new_page()
        page.on("pageerror", faults.append)
        page.on("console", note)
        page.goto(path)
        page.get_by_label("Token").fill(token_of(subject))
        page.keyboard.press("Enter")
        page.wait_for_url(gateway.url + path)
        return page

    yield signed_in
    for context in contexts:
        context.close()
    assert faults == []
