"""Reads the data back out of a matplotlib figure, in the form of E2B's charts."""

from __future__ import annotations

import re

from matplotlib import dates
from matplotlib.collections import PathCollection
from matplotlib.container import BarContainer
from matplotlib.patches import Wedge

from .boxplots import find_boxes
from .data import MAX_VALUES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Chart = dict[str, Any]

# As in "Time (s)" or "Mass [kg]".
UNIT = re.compile(r"\s\(([^()]+)\)|\[([^\[\]]+)\]")


def of_figure(figure: Any) -> Chart:
    """The figure must have been drawn, which gives its ticks their labels."""
    charts = [of_axes(it) for it in figure.axes if it.get_label() != "<colorbar>"]
    title = figure._suptitle.get_text() if figure._suptitle else None
    if len(charts) == 1:
        return {**charts[0], "title": charts[0]["title"] or title}
    return {"type": "superchart" if charts else "unknown", "title": title, "elements": charts}


def of_axes(axes: Any) -> Chart:
    titles = filter(None, map(axes.get_title, ("center", "left", "right")))
    # Bars and boxes come with lines, so they are looked for first.
    readers = (read_pie, read_bars, read_boxes, read_points) if axes.name != "3d" else ()
    found: Chart = next(filter(None, (read(axes) for read in readers)), {})
    return {"type": "unknown", "title": next(titles, None), "elements": [], **found}


class Axis:
    """Turns the numbers that matplotlib draws into the values that they stand for."""

    def __init__(self, axis: Any) -> None:
        self.axis = axis
        self.ticks = [float(it) for it in axis.get_majorticklocs()]
        self.tick_labels = [it.get_text() for it in axis.get_majorticklabels()]
        self.names: dict[float, str] = dict(zip(self.ticks, self.tick_labels))
        converter = axis.get_converter() if hasattr(axis, "get_converter") else axis.converter
        kind = type(converter).__name__
        # pandas counts a regular series in its periods.
        self.period = getattr(axis, "freq", None) if kind == "PeriodConverter" else None
        if "Date" in kind or self.period:
            self.scale = "datetime"
        else:
            self.scale = "categorical" if "Category" in kind else axis.get_scale()
        if self.scale == "categorical":
            self.names = {float(place): name for name, place in axis.units._mapping.items()}

    def value(self, number: float) -> float | str:
        if self.scale == "categorical":
            return self.names.get(number, number)
        if self.scale != "datetime" or number != number:
            return number
        if self.period:
            from pandas import Period

            return str(Period(ordinal=int(number), freq=self.period).to_timestamp().isoformat())
        return str(dates.num2date(number, self.axis.units).isoformat())

    def name(self, place: float) -> str:
        """For the bar or box whose middle is at `place`. Those of one group stand around a tick."""
        is_named = self.scale == "categorical" or not self.has_automatic_ticks()
        nearest = min(self.names, key=lambda it: abs(it - place), default=None)
        if is_named and nearest is not None and abs(nearest - place) < 0.5 and self.names[nearest]:
            return self.names[nearest]
        value = self.value(place)
        return value if isinstance(value, str) else f"{value:.12g}"

    def has_automatic_ticks(self) -> bool:
        return type(self.axis.get_major_locator()).__name__ != "FixedLocator"


def labels(x_axis: Any, y_axis: Any) -> Chart:
    chart: Chart = {}
    for side, axis in (("x", x_axis), ("y", y_axis)):
        unit = UNIT.search(text := axis.get_label_text())
        chart[f"{side}_label"], chart[f"{side}_unit"] = text or None, unit and (unit[1] or unit[2])
    return chart


def name_of(artist: Any, otherwise: str) -> str:
    """matplotlib's own labels start with an underscore."""
    label = str(artist.get_label() or "_")
    return otherwise if label.startswith("_") else label


def place_and_value(axes: Any, is_upright: bool) -> tuple[Any, Any]:
    """The axes of bars or boxes. A chart has the places as x, even if they lie on their side."""
    return (axes.xaxis, axes.yaxis) if is_upright else (axes.yaxis, axes.xaxis)


def read_pie(axes: Any) -> Chart | None:
    elements = [
        # The angles were worked out in single precision.
        {"label": name_of(it, ""), "angle": round(abs(it.theta2 - it.theta1), 4), "radius": it.r}
        for it in axes.patches
        if isinstance(it, Wedge)
    ]
    return {"type": "pie", "elements": elements} if elements else None


def read_bars(axes: Any) -> Chart | None:
    groups = [it for it in axes.containers if isinstance(it, BarContainer) and len(it)]
    if not groups:
        return None
    is_upright = groups[0].orientation != "horizontal"
    both = place_and_value(axes, is_upright)
    places, elements = Axis(both[0]), []
    for index, group in enumerate(groups):
        # A histogram gives its label to its first bar.
        name = name_of(group, name_of(group[0], f"Group {index}"))
        for bar in group:
            across, up = (bar.get_x(), bar.get_width()), (bar.get_y(), bar.get_height())
            (start, width), (_, value) = (across, up) if is_upright else (up, across)
            label = places.name(float(start + width / 2))
            elements.append({"label": label, "group": name, "value": float(value)})
    return {"type": "bar", **labels(*both), "elements": elements}


def read_boxes(axes: Any) -> Chart | None:
    for is_upright in (True, False):
        if boxes := find_boxes(axes, is_upright):
            both = place_and_value(axes, is_upright)
            places = Axis(both[0])
            elements = [{"label": places.name(place), **box} for place, box in boxes]
            return {"type": "box_and_whisker", **labels(*both), "elements": elements}
    return None


def read_points(axes: Any) -> Chart | None:
    # A rule across the axes, as from `axhline`, is not in the data's coordinates.
    lines = [it for it in axes.lines if it.get_transform() is axes.transData]
    lines = [it for it in lines if len(it.get_xydata())]
    joined = [(it, it.get_xydata()) for it in lines if it.get_linestyle() != "None"]
    series = [(it, it.get_xydata()) for it in lines]
    if not joined:
        clouds = (it for it in axes.collections if isinstance(it, PathCollection))
        series += [(it, it.get_offsets()) for it in clouds if len(it.get_offsets())]
    if not series:
        return None
    if (count := sum(points.size for _, points in series)) > MAX_VALUES:
        raise ValueError(f"it has {count} values")
    chart = {"type": "line" if joined else "scatter", **labels(axes.xaxis, axes.yaxis)}
    x, y = Axis(axes.xaxis), Axis(axes.yaxis)
    for side, axis in (("x", x), ("y", y)):
        ticks = map(axis.value, axis.ticks) if axis.scale == "datetime" else axis.ticks
        chart[f"{side}_ticks"], chart[f"{side}_tick_labels"] = list(ticks), axis.tick_labels
        chart[f"{side}_scale"] = axis.scale
    chart["elements"] = [
        {
            "label": name_of(artist, f"{'Line' if joined else 'Group'} {index}"),
            # A point that is masked has None, and is not drawn.
            "points": [[x.value(a), y.value(b)] for a, b in points.tolist() if None not in (a, b)],
        }
        for index, (artist, points) in enumerate(series)
    ]
    return chart
