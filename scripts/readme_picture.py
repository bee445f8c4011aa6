"""Make the pictures in docs/images. The screenshots need Playwright, and Chromium on PATH.

python scripts/readme_picture.py
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

import mirrorgrad as mg
from mirrorgrad.demo import run_demo

IMAGES = Path(__file__).resolve().parent.parent / "docs" / "images"


def f(x1, x2):
    v1 = np.log(x1)
    v2 = x1 * x2
    v3 = np.sin(x2)
    v4 = v1 + v2
    y = v4 - v3
    return y


def main() -> None:
    chromium = shutil.which("chromium") or sys.exit("Install Chromium, and put it on PATH.")
    mg.draw(f, 2, 5).save(IMAGES / "draw.svg")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        mg.explain(f, 2, 5).save_html(Path(folder, "explain.html"))
        run_demo(Path(folder, "explore.html"), open_browser=False)
        browser = playwright.chromium.launch(executable_path=chromium)
        for name, step, width, height in [("explain", 9, 1100, 770), ("explore", 60, 1280, 950)]:
            size = {"width": width, "height": height}
            page = browser.new_page(viewport=size, device_scale_factor=1.5)
            page.goto(Path(folder, f"{name}.html").as_uri())
            page.get_by_role("slider").fill(str(step))
            page.get_by_role("slider").blur()
            page.screenshot(path=IMAGES / f"{name}.png")
        browser.close()


if __name__ == "__main__":
    main()
