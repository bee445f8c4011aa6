"""What `explain` and `explore` share: moving about the graph, and inspecting its cards."""

from __future__ import annotations

import difflib
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from mirrorgrad.debug.report import Report
from mirrorgrad.errors import ArgumentError, MirrorgradError
from mirrorgrad.ir.graph import Value
from mirrorgrad_render import Picture
from mirrorgrad_render.entering import kind_of_door
from mirrorgrad_render.folding import is_source, modules_of
from mirrorgrad_widgets.findings import Findings, place_of
from mirrorgrad_widgets.frames import Sheet
from mirrorgrad_widgets.inspector import Selection, inspection_of, values_of
from mirrorgrad_widgets.page import Album, Data
from mirrorgrad_widgets.places import Place, Spot, as_place, level_of, refolded
from mirrorgrad_widgets.stills import Pane, side_by_side
from mirrorgrad_widgets.view import View

_MAX_SAVED_LAYOUTS, _MAX_SAVED_PLACES, _MAX_SAVED_CHOICES = 10, 80, 4


class Debugger(View):
    """A view of one graph with its numbers. Each control in the browser has a method here."""

    _spot: Spot

    def __init__(self, title: str, label: str, interval: int) -> None:
        super().__init__(title, label, interval)
        self._selection: Selection | None = None
        self._sheets: dict[tuple[int, Place], Sheet] = {}
        self._findings = Findings()

    @property
    def picture(self) -> Picture:
        """The graph on show, with all its numbers."""
        return self._spot.picture

    def _still(self) -> str:
        spot = self._spot
        if len(spot.crumbs) == 1:
            return spot.picture._repr_html_()
        return side_by_side([Pane(spot.heading, spot.picture)])

    def _find(self, place: Place) -> Spot:
        """The spot at this place, with the numbers that the slider calls for."""
        raise NotImplementedError

    def _frame(self, spot: Spot) -> Data:
        return self._sheet(spot).frame(spot)

    def _inspection(self, spot: Spot, selection: Selection) -> Data:
        return inspection_of(spot, selection)

    def _sheet(self, spot: Spot) -> Sheet:
        key = spot.layout_id, spot.place
        if key not in self._sheets:
            self._sheets = {**dict(list(self._sheets.items())[-15:]), key: Sheet(spot)}
        return self._sheets[key]

    def _show(self, spot: Spot, selection: Selection | None) -> None:
        """All is worked out before anything is sent, so a failure leaves the view whole."""
        frame, picture = self._frame(spot), self._sheet(spot).data
        inspection = self._inspection(spot, selection) if selection else {}
        self._spot, self._selection = spot, selection
        with self.canvas.hold_sync():
            if self.canvas.picture.get("id") != picture["id"]:
                self.canvas.picture = picture
            self.canvas.frame, self.canvas.inspection, self.canvas.ahead = frame, inspection, {}

    def _go(self, place: Sequence[Sequence[Any]]) -> None:
        spot = self._find(as_place(place))
        is_same_function = spot.subject.forward is self._spot.subject.forward
        self._show(spot, self._selection if is_same_function else None)

    def _commands(self) -> dict[str, Callable[..., Any]]:
        return {
            "go": self._go, "select": self._select, "find": self._search, "time": self.measure,
            "diagnose": self.diagnose, "finding": self.show_finding,
        }  # fmt: skip

    def _diagnosis(self) -> Report:
        raise NotImplementedError

    def diagnose(self) -> Report | None:
        """List the findings, however long that takes. If it fails, the view says why."""
        self._findings = Findings(self._diagnosis)
        with self.canvas.hold_sync():
            self._show(self._spot, self._selection)
            listed = self._findings.listed(is_asked_for=True)
            self._set_range(self.slider.max, self.slider.value, findings=listed)
        return self._findings.report

    def show_finding(self, index: int = 0) -> None:
        """Go to the cause of one of the findings, unfolding what hides it."""
        if index not in range(len(self._findings.items)):
            raise ArgumentError(f"there is no finding {index!r}", "view.diagnose() lists them")
        place = place_of(self._findings.items[index])
        if level_of(self._spot.place) != place:
            self._go(place)
        if trail := self._findings.trails(self._spot)[index]:
            self._reveal(Value(trail.node))

    def _select(
        self, twin: int | None, value: Sequence[int] | None = None,
        index: Sequence[int] | None = None, picture: int | None = None,
    ) -> None:  # fmt: skip
        if picture not in (None, self._spot.layout_id):
            return  # a click on a layout that has been replaced since
        nodes = () if twin is None else self._spot.picture.scene.twins[twin].nodes
        selection = Selection(nodes[0], Value(*value) if value else None, index) if nodes else None
        self.canvas.inspection = self._inspection(self._spot, selection) if selection else {}
        self._selection, self.canvas.ahead = selection, {}

    def _named(self, name: str, loosely: bool = False) -> Value:
        """The value with this name, or the last one that the module with this path makes."""
        equations = self._spot.picture.equations
        nodes, names = equations.forward.nodes, {n: v for v, n in equations.names.items()}
        for node in reversed(nodes):
            for path in modules_of(node) if node.types and node.args else ():
                names.setdefault(path, Value(node.id))
        if name in names:
            return names[name]
        wanted = name.casefold()
        alike = [value for known, value in names.items() if wanted in known.casefold()]
        alike += [Value(n.id) for n in nodes if n.args and n.types and wanted in n.op.name]
        if loosely and alike:
            return alike[0]
        similar = difflib.get_close_matches(name, names, 5) or list(names)[:8]
        raise ArgumentError(f"nothing here is named {name!r}", f"try {', '.join(similar)}")

    def _reveal(self, value: Value, index: Sequence[int] | None = None) -> None:
        spot, function = self._spot, self._spot.subject.forward
        node = function.nodes[value.node]
        for moves in ([("open", path) for path in modules_of(node)], [("focus", node.id)]):
            twin = next((t for t in spot.picture.scene.twins if node.id in t.nodes), None)
            if twin and len(twin.nodes) > 1 and moves and not is_source(node):
                spot = self._find(refolded(spot.place, *moves))
        self._show(spot, Selection(node.id, value, index))

    def _search(self, text: str) -> None:
        self._reveal(self._named(text, loosely=True))

    def inspect(self, name: str, index: Sequence[int] | None = None) -> None:
        """Open the inspector on a value, unfolding what hides it. `index` picks a slice."""
        self._reveal(self._named(name), index)

    def enter(self, name: str, iteration: int = 0) -> None:
        """Go inside the call, branch, loop or composite op that makes this value."""
        subject = self._spot.subject
        node = subject.forward.nodes[self._named(name).node]
        if not kind_of_door(subject, node):
            raise ArgumentError(
                f"{name} comes from {node.op.name}, which has no inside to show",
                "name the result of a call, a cond, a loop or a composite op such as softmax",
            )
        self._go((*self._spot.place, ("enter", node.id, iteration)))

    def leave(self) -> None:
        """Go back out by one level."""
        self._go(level_of(self._spot.place)[:-1])

    def unfold(self, module: str) -> None:
        """Show what is in a folded module, by its path."""
        self._refold("open", module)

    def fold(self, module: str) -> None:
        """Show a module as one card."""
        self._refold("close", module)

    def _refold(self, how: str, module: str) -> None:
        paths = {p: None for node in self._spot.subject.forward.nodes for p in modules_of(node)}
        if module not in paths:
            known = ", ".join(list(paths)[:8]) or "a graph that has modules"
            raise ArgumentError(f"there is no module {module!r} here", f"try {known}")
        around = [("open", path) for path in paths if module.startswith(f"{path}.")]
        self._go(refolded(self._spot.place, *around, (how, module)))

    def measure(self) -> None:
        """Compile and time the function on show, for the overlays of time and kernels."""
        self._sheet(self._spot).measure(self._spot.picture)
        self._show(self._spot, self._selection)

    def _inspections(self, spot: Spot) -> Data:
        """For a saved page: the inspector's answers, for the first few values of each card."""
        return {
            str(at): [
                self._inspection(spot, Selection(twin.nodes[0], value))
                for value in values_of(spot, twin)[:_MAX_SAVED_CHOICES]
            ]
            or [self._inspection(spot, Selection(twin.nodes[0]))]
            for at, twin in enumerate(spot.picture.scene.twins)
            if twin.nodes
        }

    def _add_places(self, album: Album, frame_of: Callable[[Spot], Data], *also: Place) -> None:
        """Add the place on show, the way to it, and then the nearest places behind doors."""
        needed = [(), *(place for _, place in self._spot.crumbs)]
        # What the user wrote comes before the insides of the library's ops.
        written, composite = deque([*needed, *also]), deque[Place]()
        seen: set[Place] = set()
        is_cut = False
        while written or composite:
            place = (written or composite).popleft()
            is_turn = bool(place) and place[-1][0] == "enter" and place[-1][2] > 0
            has_room = not album.is_full and len(seen) < _MAX_SAVED_PLACES
            has_room &= is_turn or len(album.pictures) < _MAX_SAVED_LAYOUTS
            if place in seen or not (has_room or place in needed):
                is_cut |= place not in seen
                continue
            seen.add(place)
            try:
                spot = self._find(place)
            except MirrorgradError:  # such as a loop that is too long: the page goes without it
                is_cut = True
                continue
            sheet, inside = self._sheet(spot), spot.inside
            album.add(frame_of(spot) | {"inspections": self._inspections(spot)}, sheet.data)
            if inside and place[-1][0] == "enter" and inside.turn + 1 < inside.turns:
                written.append((*place[:-1], ("enter", place[-1][1], inside.turn + 1)))
            for door in sheet.doors.values() if not inside or inside.has_run else ():
                (composite if door.get("kind") == "op" else written).append(door["place"])
        if is_cut:
            album.leaves_out("holds only some of the insides of modules, loops and ops")
