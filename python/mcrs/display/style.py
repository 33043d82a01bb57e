"""What all pictures share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from mcrs.core.arguments import shown
from mcrs.core.errors import require
from mcrs.display.result import text

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes


def axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.2)) -> Axes:
    if ax is None:
        ax = require("matplotlib.pyplot", "matplotlib").subplots(figsize=size, layout="constrained")[1]
    if not isinstance(ax, require("matplotlib.axes", "matplotlib").Axes):
        raise TypeError(f"ax must be matplotlib axes, not {shown(ax)}")
    return ax  # type: ignore[no-any-return]


def literal(label: object) -> str:
    """A user's label, with its dollar signs kept from starting a formula."""
    return text(label).replace("$", r"\$")


def legend(ax: Axes, handles: Iterable[Artist], labels: Iterable[object], **placing: Any) -> None:
    """Labels are set afterwards, because matplotlib hides those that start with an underscore."""
    handles = list(handles)
    for entry, label in zip(
        ax.legend(handles, ["…"] * len(handles), frameon=False, **placing).get_texts(), labels, strict=True
    ):
        entry.set_text(literal(label))


def legend_below(ax: Axes, handles: Sequence[Artist], labels: Iterable[object]) -> None:
    from matplotlib.transforms import offset_copy

    under_the_labels = offset_copy(ax.transAxes, ax.get_figure(root=True), y=-30, units="points")
    legend(
        ax,
        handles,
        labels,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=under_the_labels,
        ncols=min(len(handles), 5),
    )
