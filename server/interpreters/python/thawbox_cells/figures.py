"""Makes results of matplotlib's figures and Pillow's images. It imports neither by itself."""

from __future__ import annotations

import io
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .results import Results

BACKEND = "thawbox_figures"


def offer_backend(results: Results) -> None:
    """Has `pyplot.show` send the figures."""

    def from_agg(name: str) -> object:
        if name != "FigureCanvas":
            raise AttributeError(name)
        from importlib import import_module

        return import_module("matplotlib.backends.backend_agg").FigureCanvasAgg

    backend = sys.modules[BACKEND] = type(sys)(BACKEND)
    vars(backend).update(__getattr__=from_agg, show=lambda *_, **__: show(results))
    sys.meta_path.insert(0, PyplotWatch())
    if "matplotlib.pyplot" in sys.modules:
        use_backend()


class PyplotWatch:
    """Finds no module, but chooses the backend just before pyplot is imported."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "matplotlib.pyplot":
            use_backend()


def use_backend() -> None:
    backend = sys.modules[BACKEND]
    vars(backend)["FigureCanvas"] = backend.FigureCanvas
    sys.modules["matplotlib"].use(f"module://{BACKEND}")


def show(results: Results) -> None:
    """Sends the figures that are open."""
    pyplot: Any = sys.modules.get("matplotlib.pyplot")
    for number in pyplot.get_fignums() if pyplot else ():
        results.display(pyplot.figure(number))


def represent(figure: Any, with_chart: bool) -> dict[str, Any]:
    """Closes the figure too, so that it is shown once."""
    picture = io.BytesIO()
    try:
        figure.savefig(picture, format="png", bbox_inches="tight")
    finally:
        if "matplotlib.pyplot" in sys.modules:
            sys.modules["matplotlib.pyplot"].close(figure)
    bundle: dict[str, Any] = {"image/png": picture.getvalue()}
    if with_chart:
        from .charts import of_figure

        try:
            bundle["e2b/chart"] = of_figure(figure)
        except Exception as error:
            # Anything can be drawn, and the picture is still right.
            print(f"[a result's chart is left out: {error}]", file=sys.stderr)
    return bundle


def show_images(module: Any, results: Results) -> None:
    """Has Pillow's `show` give a result. For E2B's clients, so does saving under a name."""
    from functools import wraps

    kind, save = module.Image, module.Image.save

    @wraps(kind.show)
    def show(image: object, title: object = None) -> None:
        results.display(image)

    @wraps(save)
    def save_and_show(image: object, fp: object, *more: object, **options: object) -> None:
        save(image, fp, *more, **options)
        # Libraries save through Pillow too, as matplotlib does.
        is_from_cell = sys._getframe(1).f_globals.get("__name__") == "__main__"
        if results.is_for_e2b and is_from_cell and isinstance(fp, str):
            results.display(image)

    kind.show, kind.save = show, save_and_show
