"""A browser, a JupyterLab server and a short training run, for the tests of the views."""

import os
import shutil
from urllib.parse import urlsplit

import pytest

from views.examples import train
from views.lab import jupyterlab

BROWSERS = ("chromium", "chromium-browser", "google-chrome")


@pytest.fixture(scope="session")
def trainer():
    return train()


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, BROWSERS)), None)
    if path is None:
        reason = "no Chromium on PATH; install it to run the browser tests"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=path)
        yield launched
        launched.close()


@pytest.fixture
def page(browser):
    """A page on which a console error, or a request to another machine, fails the test."""
    context = browser.new_context(viewport={"width": 1280, "height": 900})
    context.set_default_timeout(60_000)
    opened, problems = context.new_page(), []

    def is_remote(url):
        return url.startswith("http") and urlsplit(url).hostname != "127.0.0.1"

    def refuse(route):
        problems.append(f"request to {route.request.url}")
        route.abort()

    context.route(is_remote, refuse)
    opened.on("pageerror", lambda error: problems.append(str(error)))
    opened.on("console", lambda message: message.type == "error" and problems.append(message.text))
    yield opened
    found = list(problems)
    context.close()
    assert found == []


@pytest.fixture(scope="module")
def lab(browser, tmp_path_factory):
    with jupyterlab(tmp_path_factory.mktemp("lab")) as started:
        yield started
