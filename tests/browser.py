"""Headless Chromium, for tests of generated HTML and JavaScript."""

import shutil
from contextlib import contextmanager
from importlib.util import find_spec


@contextmanager
def launch_chromium(require):
    path = require(shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium")
    require(find_spec("playwright"), "Playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@contextmanager
def open_page(browser, html, **options):
    """Yield a page with `html`, and assert that it makes no network request and reports no error."""
    with browser.new_context(offline=True, **options) as context:
        page, errors = context.new_page(), []
        page.set_default_timeout(15_000)
        page.on("request", lambda request: errors.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.set_content(html)
        yield page
        assert errors == []
