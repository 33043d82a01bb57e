"""Pictures by state: value maps, policy charts and paths."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from mcrs.core.labels import Labels
from mcrs.core.layout import Layout
from mcrs.core.space import Space
from mcrs.core.types import Axes, Codes, Flags, Floats, Ints
from mcrs.display.style import axes, legend_below, literal

MAX_TICKS = 30
MAX_ERROR_BARS = 2000


def plot_values(space: Space, value: Floats, ends: Sequence[Floats], level: float, title: str, ax: Axes | None) -> Axes:
    """By state or by pair. `ends` are those of the intervals."""
    ax, layout = axes(ax), space.layout
    is_q, states = value.ndim == 2, np.arange(len(value))
    entries = (states, np.nan_to_num(value, nan=-np.inf).argmax(axis=1)) if is_q else states
    value, name = value[entries], "value of the best action" if is_q else "value"
    ax.set_title(title)
    if layout is None:
        _state_axis(ax, space.states)
        ax.plot(states, value, "o" if len(states) <= 100 else ".")
        if len(states) <= MAX_ERROR_BARS:
            low, high = (np.where(np.isfinite(end), end, np.nan)[entries] for end in ends)
            ax.vlines(states, low, high, alpha=0.5)
        ax.set_ylabel(f"{name}, with its {100 * level:g}% interval")
        return ax
    grid = _averaged(layout, value)
    reach = np.nanmax(np.abs(grid), initial=0)
    _label_cells(ax, layout)
    if np.nanmin(grid, initial=0) < 0 < np.nanmax(grid, initial=0):
        image = ax.imshow(grid, cmap="RdBu", vmin=-reach, vmax=reach)
    else:
        image = ax.imshow(grid, cmap="viridis")
    ax.figure.colorbar(image, ax=ax, label=name, shrink=0.7)
    return ax


def plot_policy(space: Space, chosen: Ints, acts: Flags, differs: Flags | None, ax: Axes | None) -> Axes:
    """The `chosen` action of each state that `acts`, with a ring around any that `differs`."""
    ax, layout, n_actions = axes(ax), space.layout, len(space.actions)
    from matplotlib import colormaps
    from matplotlib.colors import ListedColormap
    from matplotlib.patches import Patch

    if layout is not None:
        marked = [row * len(layout.column_ticks) + column for row, column, _ in layout.marks]
        acts = acts & (layout.row >= 0) & ~np.isin(layout.row * len(layout.column_ticks) + layout.column, marked)
    ringed = acts & (False if differs is None else differs)
    ax.set_title("Policy" if differs is None else f"Policy: {ringed.sum()} of {acts.sum()} states differ (circled)")
    ring = partial(ax.plot, marker="o", linestyle="", mfc="none", mec="crimson", mew=1.8)
    if layout is None:
        _state_axis(ax, space.states)
        ax.plot(np.flatnonzero(acts), chosen[acts], "o" if len(chosen) <= 100 else ".")
        ring(np.flatnonzero(ringed), chosen[ringed], markersize=11)
        ax.set_ylabel("likeliest action")
        if n_actions <= MAX_TICKS:
            ax.set_yticks(range(n_actions), list(map(literal, space.actions)))
        return ax

    # Where several states share a cell, as a car's speeds do, it shows the action that most of them take.
    votes = np.stack([_averaged(layout, np.where(acts, chosen == action, np.nan)) for action in range(n_actions)])
    grid = np.where(np.isnan(votes[0]), np.nan, np.nan_to_num(votes).argmax(axis=0))
    colours = [colormaps["Set3"](action % 12) for action in range(n_actions)]
    _label_cells(ax, layout)
    ax.imshow(grid, cmap=ListedColormap(colours), vmin=-0.5, vmax=n_actions - 0.5)
    for row, column in np.argwhere(~np.isnan(grid)):
        ax.text(column, row, literal(layout.symbols[int(grid[row, column])]), ha="center", va="center", fontsize=9)
    ring(layout.column[ringed], layout.row[ringed], markersize=14)
    used = np.unique(grid[~np.isnan(grid)]).astype(int).tolist()
    names = [f"{layout.symbols[it]} {space.actions[it]}" for it in used]
    legend_below(ax, [Patch(color=colours[it]) for it in used], names)
    return ax


def plot_paths(space: Space, paths: Sequence[Codes], episodes: int, ax: Axes | None) -> Axes:
    ax, layout, count = axes(ax), space.layout, len(paths)
    ax.set_title(f"{count} of {episodes:,} episodes")
    if layout is not None:
        _label_cells(ax, layout)
        ax.imshow(_averaged(layout, np.full(len(space.states), 0.15)), cmap="Greys", vmin=0, vmax=1)
    for number, states in enumerate(paths):
        if layout is None:
            ax.plot(states, ".-", alpha=0.8)
            ax.set(xlabel="step", ylabel="index of the state")
        else:
            states, nudge = states[layout.row[states] >= 0], 0.5 * (number + 0.5) / count - 0.25
            ax.plot(layout.column[states] + nudge, layout.row[states] + nudge, ".-", alpha=0.8)
    return ax


def _averaged(layout: Layout, by_state: Floats) -> Floats:
    """The mean in each cell of the numbers that are not NaN."""
    shape, known = (len(layout.row_ticks), len(layout.column_ticks)), (layout.row >= 0) & ~np.isnan(by_state)
    cells = np.ravel_multi_index((layout.row[known], layout.column[known]), shape)
    sums = np.bincount(cells, by_state[known], shape[0] * shape[1])
    counts = np.bincount(cells, minlength=len(sums))
    return np.where(counts > 0, sums / counts.clip(1), np.nan).reshape(shape)


def _label_cells(ax: Axes, layout: Layout) -> None:
    sides = (ax.xaxis, layout.column_ticks, layout.column_title), (ax.yaxis, layout.row_ticks, layout.row_title)
    for axis, ticks, title in sides:
        places = [place for place in range(0, len(ticks), 1 + len(ticks) // MAX_TICKS) if ticks[place]]
        axis.set_ticks(places, [literal(ticks[place]) for place in places])
        axis.set_label_text(literal(title))
    for row, column, letter in layout.marks:
        ax.text(column, row, literal(letter), ha="center", va="center", color="grey", fontweight="bold")


def _state_axis(ax: Axes, states: Labels) -> None:
    is_named = not isinstance(states, range)
    ax.set_xlabel("index of the state" if is_named and len(states) > MAX_TICKS else "state")
    if len(states) <= MAX_TICKS:
        set_ticks = partial(ax.set_xticks, rotation=45, ha="right") if is_named else ax.set_xticks
        set_ticks(range(len(states)), list(map(literal, states)))
