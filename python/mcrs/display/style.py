"""What all pictures share."""

from collections.abc import Iterable, Sequence
from typing import Any

from mcrs.core.arguments import shown
from mcrs.core.errors import require
from mcrs.core.types import Axes
from mcrs.display.result import text


def axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.2)) -> Axes:
    if ax is None:
        ax = require("matplotlib.pyplot", "matplotlib").subplots(figsize=size, layout="constrained")[1]
    if not isinstance(ax, require("matplotlib.axes", "matplotlib").Axes):
        raise TypeError(f"ax must be matplotlib axes, not {shown(ax)}")
    return ax  # type: ignore[no-any-return]


def literal(label: object) -> str:
    """A user's label, with its dollar signs kept from starting a formula."""
    return text(label).replace("$", r"\$")


def legend(ax: Axes, handles: Sequence[Any], labels: Iterable[object], **placing: Any) -> None:
    """Labels are set afterwards, because matplotlib hides those that start with an underscore."""
    entries = ax.legend(handles, ["…"] * len(handles), frameon=False, **placing).get_texts()
    for entry, label in zip(entries, labels, strict=True):
        entry.set_text(literal(label))


def legend_below(ax: Axes, handles: Sequence[object], labels: Iterable[object]) -> None:
    from matplotlib.transforms import offset_copy

    under_the_labels = offset_copy(ax.transAxes, ax.get_figure(root=True), y=-30, units="points")
    anchor = {"bbox_to_anchor": (0.5, 0), "bbox_transform": under_the_labels}
    legend(ax, handles, labels, loc="upper center", ncols=min(len(handles), 5), **anchor)
