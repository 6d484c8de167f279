"""The look that all figures share."""

import contextlib
import io
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_STYLE: Any = {
    "text.parse_math": False,  # A $ in a user's name is a dollar sign.
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e6e6e6",
    "axes.axisbelow": True,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # Publishers refuse Type 3.
}
# Okabe and Ito's colours, which stay apart for colour-blind readers; then four more.
COLOURS = (
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#888888",
    "#882255", "#999933", "#332288", "#8c564b",
)  # fmt: skip
_MARKERS = "osD^v"


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Surrounds both the drawing and the saving of figures."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The tables have the name in full.
        yield


def look(position: int) -> dict[str, Any]:
    return {"color": COLOURS[position % len(COLOURS)], "marker": _MARKERS[position % len(_MARKERS)]}


def short(name: str, length: int = 36) -> str:
    return name if len(name) <= length else f"{name[: length // 2]}…{name[1 - length // 2 :]}"


def panels(
    count: int, across: int = 4, size: tuple[float, float] = (2.7, 2.4), **options: Any
) -> tuple[Figure, list[Axes]]:
    """`size` is each panel's, in inches."""
    across = min(across, count)
    down = -(-count // across)
    figure = Figure((size[0] * across + 1, size[1] * down), layout="constrained")
    axes = list(figure.subplots(down, across, squeeze=False, **options).flat)
    for unused in axes[count:]:
        unused.remove()
    return figure, axes[:count]


def dot_panels(
    methods: Sequence[str], figures: dict[str, list[tuple[float, float] | None]]
) -> Figure:
    """A panel per key, with each method's accuracy and interval. Each has its own scale."""
    figure, axes = panels(len(figures), size=(2.4, 0.9 + 0.24 * len(methods)), sharey=True)
    for ax, (title, found) in zip(axes, figures.items(), strict=True):
        for position, each in enumerate(found):
            if each:
                ax.errorbar(each[0], position, xerr=each[1], markersize=4.5, **look(position))
        ax.set(title=title, xlabel="Accuracy, %", ylim=(len(methods) - 0.4, -0.6))
        ax.set_yticks(range(len(methods)), list(map(short, methods)))
        ax.locator_params("x", nbins=5)
        ax.grid(axis="x")
    return figure


def rendered(figure: Figure, kind: str) -> bytes:
    """Without a date, so that the same results give the same file."""
    buffer = io.BytesIO()
    figure.savefig(
        buffer, format=kind, dpi=150, metadata={"CreationDate": None} if kind == "pdf" else None
    )
    return buffer.getvalue()
