"""Saved pages in a browser, with no kernel and no network."""

import numpy as np
import pytest
from playwright.sync_api import expect

import mirrorgrad as mg
from mirrorgrad_widgets import explore
from views.examples import baydin, number

TEXT_OUTSIDE_ITS_CARD = """() => [...document.querySelectorAll(".mg-card text")].filter((text) => {
    const [inner, outer] = [text, text.parentNode.querySelector("rect")].map((e) => e.getBBox());
    return inner.x < outer.x || inner.x + inner.width > outer.x + outer.width;
}).map((text) => text.textContent)"""


def show(page, view, folder):
    page.goto(view.save_html(folder / "page.html").as_uri())
    return page.locator(".mg-graph")


def test_every_control_of_explain(page, tmp_path):
    graph = show(page, mg.explain(baydin, 2, 5), tmp_path)
    heading = page.locator(".mg-heading b")
    expect(graph).not_to_contain_text("0.6931")
    page.get_by_role("button", name="Next").click()
    expect(graph).to_contain_text("0.6931")
    page.get_by_role("button", name="Back").click()
    expect(graph).not_to_contain_text("0.6931")

    page.locator(".mg-card.mg-adjoint", has_text="cos(x2)").click()
    expect(page.locator(".mg-rows")).to_contain_text("d_v3 * cos(x2) = -1 * cos(5) = -0.2837")
    expect(page.locator(".mg-here")).to_contain_text("v3 = np.sin(x2)")
    expect(page.locator(".mg-twin")).to_contain_text("v3 = sin(x2)")
    expect(page.locator(".mg-used")).to_contain_text("x25")
    page.keyboard.press("ArrowRight")
    expect(heading).to_have_text("Backward: multiply")

    page.get_by_role("slider").fill("12")
    page.get_by_role("button", name="Play").click()
    expect(heading).to_have_text("Done", timeout=30_000)
    expect(graph).to_contain_text("d_x2 = 1.716")
    assert page.evaluate(TEXT_OUTSIDE_ITS_CARD) == []

    width = graph.locator("svg").bounding_box()["width"]
    page.get_by_role("button", name="Zoom in").click()
    assert graph.locator("svg").bounding_box()["width"] > width
    page.emulate_media(color_scheme="dark")
    expect(page.locator(".mg-paper")).to_have_css("fill", "rgb(21, 23, 27)")


def test_explore_shows_the_runs_numbers(page, trainer, tmp_path):
    graph = show(page, mg.explore(trainer), tmp_path)
    for index in (3, 10):
        page.get_by_role("slider").fill(str(index))
        shown = number(graph.locator("text").all_text_contents(), "‖d_0.weight‖")
        assert shown == pytest.approx(np.linalg.norm(trainer.run[index].grads["0.weight"]), 1e-3)
        assert page.evaluate(TEXT_OUTSIDE_ITS_CARD) == []
    page.locator(".mg-chart svg").first.click(position={"x": 5, "y": 40})
    expect(page.locator(".mg-summary")).to_contain_text("Iteration 0:")
    expect(page.locator("footer")).to_be_empty()


def test_a_page_says_when_it_leaves_out_frames(page, trainer, tmp_path, monkeypatch):
    monkeypatch.setattr(explore, "_MAX_SAVED_FRAMES", 3)
    show(page, mg.explore(trainer), tmp_path)
    expect(page.locator("footer")).to_contain_text("3 of the 12 iterations")
    page.keyboard.press("ArrowRight")
    expect(page.locator(".mg-summary")).to_have_text(f"Iteration 6: loss {trainer.run[6].loss:.4g}")


def test_markup_in_names_and_titles_stays_text(page, tmp_path):
    name = "</script><img src=x>$css"
    view = mg.explain(lambda p: p[name] * p["重み"], {name: 2.0, "重み": 3.0})
    page.goto(view.save_html(tmp_path / "page.html", title=name).as_uri())
    for part in ("h1", ".mg-rows", ".mg-graph"):
        expect(page.locator(part)).to_contain_text(name)
    assert page.locator("img").count() == 0
    assert page.evaluate(TEXT_OUTSIDE_ITS_CARD) == []
