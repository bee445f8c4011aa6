"""The widgets in a real JupyterLab, with a real kernel."""

import inspect
import re
import shutil
from pathlib import Path

import nbformat
import numpy as np
import pytest
from playwright.sync_api import expect

from views.examples import baydin, number, train

SLOW = 60_000
IMPORTS = "import numpy as np, mirrorgrad as mg\nfrom mirrorgrad import nn, optim"


def run_notebook(lab, page, name, cells):
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, lab.folder / f"{name}.ipynb")
    page.goto(f"{lab.url}doc/tree/{name}.ipynb?token={lab.token}")
    page.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
    )
    page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")


def drag(page, slider, fraction):
    slider.scroll_into_view_if_needed()
    slider.locator(".noUi-handle").hover()
    track = slider.locator(".noUi-base").bounding_box()
    page.mouse.down()
    page.mouse.move(track["x"] + track["width"] * fraction, track["y"], steps=4)
    page.mouse.up()


def test_sliders_change_the_numbers_on_their_own_graph(lab, page, trainer):
    definitions = [IMPORTS, inspect.getsource(baydin), inspect.getsource(train)]
    views = ["mg.explain(baydin, 2, 5)", "mg.explain(baydin, 1, 3)", "mg.explore(train())"]
    run_notebook(lab, page, "views", ["\n".join(definitions), *views])
    expect(page.locator(".mg-view")).to_have_count(3, timeout=SLOW)
    first, second, run = page.locator(".mg-view").all()
    sliders = page.locator(".widget-slider")
    expect(page.locator("[class^=mg-still] img")).to_have_count(3)
    expect(page.locator("[class^=mg-still] img:visible")).to_have_count(0)

    expect(first).to_contain_text("d_x1 = ?")
    page.get_by_role("button", name="Next", exact=True).first.click()
    expect(first.locator(".mg-row")).to_have_text("v1 = log(x1) = log(2) = 0.6931", timeout=SLOW)
    expect(first.locator(".mg-here")).to_contain_text("v1 = np.log(x1)")
    first.press("ArrowRight")
    expect(sliders.first.locator(".widget-readout")).to_have_text("2")
    drag(page, sliders.first, 1)
    expect(first.locator(".mg-graph")).to_contain_text("d_x1 = 5.5")
    expect(second.locator(".mg-graph")).to_contain_text("d_x1 = ?")

    def norm():
        return number(run.locator(".mg-card text").all_text_contents(), "‖d_0.weight‖")

    before = norm()
    drag(page, sliders.last, 1)
    last = trainer.run[-1]
    expect(run.locator(".mg-summary")).to_contain_text(f"Iteration {last.index}:", timeout=SLOW)
    assert norm() == pytest.approx(np.linalg.norm(last.grads["0.weight"]), rel=1e-3)
    assert norm() != before

    drag(page, sliders.last, 0)
    expect(run.locator(".mg-summary")).to_contain_text("Iteration 0:", timeout=SLOW)
    page.locator(".widget-play button").nth(-3).click()
    expect(run.locator(".mg-summary")).to_contain_text(re.compile("Iteration [1-9]"), timeout=SLOW)

    expect(first).to_have_css("background-color", "rgb(255, 255, 255)")
    page.emulate_media(color_scheme="dark")
    expect(first).to_have_css("background-color", "rgb(21, 23, 27)", timeout=SLOW)


def test_a_reopened_tutorial_shows_its_pictures(lab, page):
    tutorial = Path(__file__).resolve().parents[2] / "tutorials" / "01-backpropagation.ipynb"
    shutil.copy(tutorial, lab.folder)
    page.goto(f"{lab.url}doc/tree/{tutorial.name}?token={lab.token}")
    images = page.locator(".jp-OutputArea img:visible")
    expect(images).to_have_count(3, timeout=SLOW)
    assert images.first.evaluate("image => image.decode().then(() => image.naturalWidth)") > 500
