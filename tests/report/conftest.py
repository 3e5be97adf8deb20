import os
import shutil

import pytest

from tests.support.large_study import make_large_study


@pytest.fixture(scope="session")
def large(tmp_path_factory):
    return make_large_study(tmp_path_factory.mktemp("large"))


@pytest.fixture(scope="module")
def open_page():
    from playwright.sync_api import sync_playwright

    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    if not program and not os.environ.get("CI"):
        pytest.skip("needs chromium on PATH, or CHROMIUM")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-quic"])
        faults = []

        def open_page(path, width=1280, scheme="light"):
            page = browser.new_page(viewport={"width": width, "height": 900}, color_scheme=scheme)
            page.on("pageerror", faults.append)
            page.on("console", lambda message: message.type == "error" and faults.append(message.text))
            page.on("request", lambda request: request.url.startswith(("file:", "data:")) or faults.append(request.url))
            page.goto(path.as_uri())
            return page

        yield open_page
        browser.close()
    assert faults == []
