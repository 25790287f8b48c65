"""Finds box plots by their shapes, since matplotlib keeps no note that it has drawn one."""

from __future__ import annotations

from math import isclose

from matplotlib.patches import PathPatch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    # Each point is a place along the row of boxes, and a value.
    Shape = list[tuple[float, float]]

# The points in the outline of a plain box and of a notched one. A patch may have one more.
OUTLINES = (5, 6, 11, 12)


def find_boxes(axes: Any, is_upright: bool) -> list[tuple[float, dict[str, Any]]]:
    """Each box's place, and its statistics."""

    def shape(points: Any) -> Shape:
        return [(a, b) if is_upright else (b, a) for a, b in points.tolist()]

    drawn = [it.get_xydata() for it in axes.lines if it.get_linestyle() != "None"]
    drawn += [it.get_path().vertices for it in axes.patches if isinstance(it, PathPatch)]
    strokes = [shape(it) for it in drawn if len(it) == 2]
    if not strokes:
        return []
    marks = [shape(it.get_xydata()) for it in axes.lines if it.get_linestyle() == "None"]
    outlines = [shape(it) for it in drawn if len(it) in OUTLINES]
    return list(filter(None, (measure(it, strokes, marks) for it in outlines)))


def measure(
    outline: Shape, strokes: list[Shape], marks: list[Shape]
) -> tuple[float, dict[str, Any]] | None:
    places, values = zip(*outline)
    middle = (min(places) + max(places)) / 2
    # A notch may reach past a quartile. But the outline starts at one, and is halfway at the other.
    first, third = values[0], values[(len(values) - 1) // 2]

    def is_centred(*points: tuple[float, float]) -> bool:
        return isclose(sum(place for place, _ in points) / len(points), middle, abs_tol=1e-9)

    centred = [it for it in strokes if is_centred(*it)]
    whiskers = [(a[1], b[1]) for a, b in centred if a[0] == b[0]]
    crossbars = [a[1] for a, b in centred if a[0] != b[0] and a[1] == b[1]]
    if outline[0] not in outline[-2:] or [start for start, _ in whiskers] != [first, third]:
        return None
    low, high = (end for _, end in whiskers)
    # What is left without the whiskers' caps is the median, and perhaps the mean after it.
    for cap in (low, high):
        if cap in crossbars and len(crossbars) > 1:
            crossbars.remove(cap)
    if not crossbars:
        return None
    # The outliers are drawn after any mark for the mean.
    own = [it for it in marks if it and all(map(is_centred, it))]
    outliers = [value for it in own[-1:] for _, value in it if not low <= value <= high]
    box = {"min": low, "first_quartile": first, "median": crossbars[0], "third_quartile": third}
    return middle, {**box, "max": high, "outliers": outliers}
