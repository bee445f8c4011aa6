"""What every view shares: controls, a canvas, a static picture for later readers, and a page."""

from __future__ import annotations

import os
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import anywidget
import ipywidgets
import traitlets
from IPython.display import display

from mirrorgrad_render import Picture
from mirrorgrad_render.picture import write_file
from mirrorgrad_widgets.assets import asset, script
from mirrorgrad_widgets.page import write_page

#: The numbers for one position of the slider: `index`, `picture`, `texts`, `faulty`, and so on.
Frame: TypeAlias = dict[str, Any]


class Canvas(anywidget.AnyWidget):
    """The graph and its panels. The browser restyles them whenever `index` or `frame` changes."""

    _esm = script("widget.js")
    _css = asset("view.css")

    #: What never changes: the last index, and a lesson or charts.
    content = traitlets.Dict().tag(sync=True)
    #: The SVG of each layout. A frame says which one its numbers belong on.
    pictures = traitlets.List(traitlets.Unicode()).tag(sync=True)
    frame = traitlets.Dict().tag(sync=True)
    index = traitlets.Int().tag(sync=True)
    error = traitlets.Unicode().tag(sync=True)
    #: The class of the static picture, which is hidden while the canvas is on show.
    still = traitlets.Unicode().tag(sync=True)


class View(ipywidgets.VBox):
    """A picture under a slider."""

    def __init__(
        self, picture: Picture, content: Mapping[str, Any], frame: Frame, title: str
    ) -> None:
        #: The static picture.
        self.picture = picture
        self._title = title
        last, label = content["last"], content["label"]
        self.slider = ipywidgets.IntSlider(
            max=last, description=label, layout={"flex": "1 1 auto", "width": "auto"}
        )
        self.play = ipywidgets.Play(max=last, interval=content["interval"], show_repeat=False)
        self.back, self.forward = self._button("Back", -1), self._button("Next", 1)
        self.canvas = Canvas(
            content=dict(content), pictures=[picture.svg], frame=frame,
            still=f"mg-still-{uuid.uuid4().hex}",
        )  # fmt: skip
        # Linked in the browser, so that they keep up while the kernel is busy.
        self._links = [
            ipywidgets.jslink((self.slider, "value"), (self.play, "value")),
            ipywidgets.jslink((self.slider, "value"), (self.canvas, "index")),
        ]
        controls = ipywidgets.HBox([self.play, self.back, self.forward, self.slider])
        super().__init__([controls, self.canvas])

    def _button(self, description: str, move: int) -> ipywidgets.Button:
        def step(_: ipywidgets.Button) -> None:
            self.slider.value += move

        button = ipywidgets.Button(
            description=description, layout={"width": "64px", "flex": "none"}
        )
        button.on_click(step)
        return button

    def _saved_frames(self) -> tuple[Sequence[Frame], str]:
        """The frames for a saved page, and what to say about any that are left out."""
        return [self.canvas.frame], ""

    def save_html(self, path: str | os.PathLike[str], title: str | None = None) -> Path:
        """Write this view as one file that needs no kernel and no network, and return its path."""
        frames, note = self._saved_frames()
        state = {"content": self.canvas.content, "pictures": self.canvas.pictures, "frames": frames}
        return write_file(path, write_page(title or self._title, note, state).encode())

    def _ipython_display_(self) -> None:
        # A reopened notebook has no widget state, so the picture goes in an output of its own.
        still = f'<div class="{self.canvas.still}">{self.picture._repr_html_()}</div>'
        display({"text/html": still, "text/plain": repr(self.picture)}, raw=True)
        display(self._repr_mimebundle_(), raw=True)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.slider.max + 1:,} steps>"
