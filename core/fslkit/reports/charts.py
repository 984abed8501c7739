"""Renders charts as SVG data URLs."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from fslkit.reports.thumbnails import encode_data_url

_PALETTE = [mpl.colors.to_hex(mpl.colormaps["tab20"](index)) for index in (*range(0, 20, 2), *range(1, 20, 2))]


class Line(NamedTuple):
    colour: str
    x: list[float]
    y: list[float]


def get_colour(index: int) -> str:
    return _PALETTE[index % len(_PALETTE)]


def _encode_svg(axes: Axes) -> str:
    assert isinstance(axes.figure, Figure)
    with mpl.rc_context({"svg.hashsalt": "fslkit"}):
        axes.figure.savefig(file := io.BytesIO(), format="svg", metadata=dict.fromkeys(("Date", "Creator")))
    return encode_data_url("svg+xml", file.getvalue())


def draw_line_chart(lines: Sequence[Line], x_label: str) -> str:
    axes = Figure(figsize=(3.9, 2.6)).add_axes((0.15, 0.18, 0.81, 0.78))
    for line in lines:
        axes.plot(line.x, line.y, color=line.colour, linewidth=1.1, marker="o" * (len(line.x) < 25), markersize=2.5)
    axes.set_xlabel(x_label)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return _encode_svg(axes)


def draw_scatter_chart(points: NDArray[np.float32], groups: NDArray[np.int64] | None) -> str:
    """Draw `[N, 2]` points, coloured by their zero-based `groups`. Each group's median shows its one-based number."""
    axes = Figure(figsize=(4.6, 4.2)).add_axes((0, 0, 1, 1))
    axes.scatter(
        points[:, 0],
        points[:, 1],
        s=14,
        linewidths=0,
        c=get_colour(0) if groups is None else list(map(get_colour, groups)),
    )
    for group in () if groups is None else np.unique(groups):
        centre = tuple(np.median(points[groups == group], axis=0))
        axes.annotate(str(group + 1), centre, (6, 6), textcoords="offset points", weight="bold")
    axes.margins(0.08)
    axes.set_axis_off()
    return _encode_svg(axes)
