"""The forms of a cell's results: text, JSON, tables, pictures and charts."""

import json
import random
import statistics

import pytest
from e2b_code_interpreter import Sandbox
from support.cells import run


@pytest.fixture(scope="module")
def box(server, notebook):
    with Sandbox.create(notebook, timeout=900) as box:
        run(box, "import matplotlib.pyplot as plt, numpy as np, pandas as pd", timeout=300)
        yield box


def chart(box, code):
    ran = run(box, code + ";")
    assert ran.logs.stderr == [] and ran.results[0].png
    # JavaScript's client could not read a NaN.
    json.dumps(ran.results[0].chart.to_dict(), allow_nan=False)
    return ran.results[0].chart


def test_strings_have_no_quotes_and_collections_are_json(box):
    assert [run(box, it).text for it in ("'a'", '"it\'s"', "''", "b'a'", "['a']")] == [
        *("a", "it's", "", "b'a'", "['a']")
    ]
    assert run(box, "{1: np.arange(2), 'b': [float('nan')]}").results[0].json == {
        "1": [0, 1],
        "b": [None],
    }
    assert run(box, "[object()]").results[0].formats() == ["text"]
    assert run(box, "a = []; a.append(a); a").results[0].formats() == ["text"]


def test_a_frame_has_its_columns(box):
    code = (
        "pd.DataFrame({'a': [1, None], 2: pd.to_datetime(['2020-01-02', None]), 'c': ['x', {1}]})"
    )
    [result] = run(box, code).results
    assert result.data == {"a": [1, None], "2": ["2020-01-02T00:00:00", None], "c": ["x", "{1}"]}
    assert "<table" in result.html


def test_what_is_too_large_is_left_out_and_costs_no_state(box):
    large = run(box, "kept = 1; pd.DataFrame(np.zeros((600_000, 2)))")
    assert large.results[0].data is None and "left out" in large.logs.stderr[0]
    long = run(box, "display({'text/plain': 'a', 'text/html': 'b' * 70_000_000}, raw=True)")
    assert long.results[0].formats() == ["text"] and "html is left out" in long.logs.stderr[0]
    assert run(box, "kept").text == "1"


def test_images_are_shown_once_each(box):
    code = "from PIL import Image; it = Image.new('RGB', (2, 2)); it.show(); it.save('a.png'); it"
    assert [bool(it.png) for it in run(box, code).results] == [True] * 3
    assert len(run(box, "plt.plot([1]); plt.savefig('b.png'); plt.show()").results) == 1


def test_lines_and_points(box):
    code = "plt.plot([1, 2], [10, np.nan], label='a'); plt.plot([3], [4]); plt.axhline(5)"
    line = chart(box, f"{code}; plt.yscale('log'); plt.xlabel('Time (s)'); plt.title('T')")
    assert (line.type, line.title, line.x_unit, line.y_label) == ("line", "T", "s", None)
    assert (line.x_scale, line.y_scale) == ("linear", "log")
    assert len(line.x_ticks) == len(line.x_tick_labels) > 1
    series = [(it.label, it.points) for it in line.elements]
    assert series == [("a", [(1, 10), (2, None)]), ("Line 1", [(3, 4)])]

    points = chart(box, "plt.colorbar(plt.scatter(['p', 'q'], [1, 2], c=[1, 2]))")
    assert (points.type, points.x_scale) == ("scatter", "categorical")
    assert points.elements[0].points == [("p", 1), ("q", 2)]

    days = "pd.date_range('2020-01-30', periods=3)"
    for code in (f"plt.plot({days}, [1, 2, 3])", f"pd.Series([1, 2, 3], {days}).plot()"):
        dated = chart(box, code)
        assert dated.x_scale == "datetime" and dated.x_ticks[0].startswith("2020-01-")
        assert dated.elements[0].points[2][0].startswith("2020-02-01T00:00:00")


def test_bars_and_pies(box):
    def bars(code):
        return [(it.label, it.group, it.value) for it in chart(box, code).elements]

    frame = "pd.DataFrame({'a': [1, 2], 'b': [3, -4]}, ['x', 'y'])"
    grouped = [("x", "a", 1), ("y", "a", 2), ("x", "b", 3), ("y", "b", -4)]
    assert bars(f"{frame}.plot.bar()") == bars(f"{frame}.plot.barh(stacked=True)") == grouped
    assert bars("plt.bar([2019, 2021], [5, 6], yerr=1)") == [
        ("2019", "Group 0", 5),
        ("2021", "Group 0", 6),
    ]
    assert bars("plt.hist([1, 1, 3], [0, 2, 4], label='n')") == [("1", "n", 2), ("3", "n", 1)]
    pie = chart(box, "plt.pie([1, 3], labels=['a', 'b'], shadow=True)")
    assert [(it.label, it.angle, it.radius) for it in pie.elements] == [("a", 90, 1), ("b", 270, 1)]


@pytest.mark.parametrize(
    "seed, options",
    list(enumerate(["", "patch_artist=True, showmeans=True", "vert=False, notch=True"])),
)
def test_boxes_have_the_statistics_of_their_data(box, seed, options):
    draw = random.Random(seed).randint
    columns = [[draw(0, 20) for _ in range(draw(8, 30))] + [99] for _ in range(3)] + [[4] * 5]
    ticks = f"plt.{'y' if 'vert' in options else 'x'}ticks([1, 2, 3, 4], list('abcd'))"
    boxes = chart(box, f"plt.boxplot({columns}, {options}); {ticks}")
    assert boxes.type == "box_and_whisker" and [it.label for it in boxes.elements] == list("abcd")
    for column, it in zip(columns, boxes.elements, strict=True):
        first, _, third = quartiles = statistics.quantiles(column, method="inclusive")
        reach = 1.5 * (third - first)
        inside = [value for value in column if first - reach <= value <= third + reach]
        assert [it.first_quartile, it.median, it.third_quartile] == quartiles
        assert (it.min, it.max) == (min(*inside, first), max(*inside, third))
        assert sorted(it.outliers) == sorted(value for value in column if value not in inside)


def test_several_axes_and_unknown_kinds(box):
    code = "f, (a, b) = plt.subplots(2); f.suptitle('Both'); a.plot([1]); b.imshow([[1]])"
    both = chart(box, code)
    assert (both.type, both.title) == ("superchart", "Both")
    assert [(it.type, len(it.elements)) for it in both.elements] == [("line", 1), ("unknown", 0)]
