"""A browser, a JupyterLab server and a short training run, for the tests of the views."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from typing import NamedTuple
from urllib.parse import urlsplit

import pytest

from views.examples import train

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
LAB_SETTINGS = {
    "@jupyterlab/apputils-extension:notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/apputils-extension:themes": {"adaptive-theme": True},
    "@jupyterlab/notebook-extension:tracker": {"windowingMode": "none"},
}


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


class Lab(NamedTuple):
    folder: object
    url: str
    token: str


@pytest.fixture(scope="module")
def lab(browser, tmp_path_factory):
    """JupyterLab on a free port of 127.0.0.1, with none of the user's own settings."""
    home, token = tmp_path_factory.mktemp("lab"), secrets.token_hex()
    names = ["JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"]
    names += ["JUPYTERLAB_SETTINGS_DIR", "JUPYTERLAB_WORKSPACES_DIR"]
    environment = os.environ | {name: str(home / name) for name in names}
    for plugin, settings in LAB_SETTINGS.items():
        file = home / "JUPYTERLAB_SETTINGS_DIR" / f"{plugin.replace(':', '/')}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(settings))
    folder, log = home / "notebooks", home / "log.txt"
    folder.mkdir()
    command = [
        sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1",
        "--port=0", f"--IdentityProvider.token={token}", f"--ServerApp.root_dir={folder}",
        "--LabApp.expose_app_in_browser=True", "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]  # fmt: skip
    with log.open("w") as output:
        server = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
    try:
        yield Lab(folder, _address(server, home / "JUPYTER_RUNTIME_DIR", log), token)
    finally:
        server.terminate()
        try:
            server.wait(20)
        except subprocess.TimeoutExpired:
            server.kill()


def _address(server, runtime, log):
    deadline = time.monotonic() + 90
    while server.poll() is None and time.monotonic() < deadline:
        if "is running at" in log.read_text():
            return json.loads(next(runtime.glob("jpserver-*.json")).read_text())["url"]
        time.sleep(0.1)
    pytest.fail(f"JupyterLab did not start:\n{log.read_text()}")
