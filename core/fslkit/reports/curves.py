"""Builds charts from runs' metrics.jsonl, with one line per run and one colour per arm."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from fslkit.reports.charts import Line, draw_line_chart
from fslkit.runs.directory import Run

_MAX_POINTS = 200
_ROUND_METRIC_TITLES = {
    "ami": "AMI with the true labels",
    "nmi": "NMI with the true labels",
    "kept": "Fraction of images clustered",
    "clusters": "Clusters",
    "eps": "Radius (eps)",
}


class Chart(NamedTuple):
    title: str
    image: str


def build_curves(runs: Sequence[tuple[str, Run]]) -> dict[str, list[Chart]]:
    """Return the charts by x axis, "step" or "round". `runs` holds `(colour, run)` pairs."""
    lines: dict[tuple[str, str], list[Line]] = defaultdict(list)
    for colour, run in runs:
        series: dict[tuple[str, str], list[tuple[float, float]]] = defaultdict(list)
        for record in run.metrics:
            for axis, title, value in _iterate_scalars(record):
                series[axis, title].append((record[axis] + (axis == "round"), value))
        for key, points in series.items():
            subsampled = points[:: -(1 + len(points) // _MAX_POINTS)][::-1]
            lines[key].append(Line(colour, [x for x, _ in subsampled], [y for _, y in subsampled]))
    charts: dict[str, list[Chart]] = {"step": [], "round": []}
    for (axis, title), chart_lines in lines.items():
        charts[axis].append(Chart(title, draw_line_chart(chart_lines, axis)))
    return charts


def _iterate_scalars(record: Mapping[str, Any]) -> Iterator[tuple[str, str, float]]:
    """Yield `(x axis, chart title, value)` for each scalar of a metrics record."""
    if record["event"] == "step":
        yield from (("step", f"Loss: {name}", value) for name, value in record["loss"].items())
        scalars = record.get("scalars", {})  # a non-finite value is stored as None
        yield from (("step", name, value) for name, value in scalars.items() if value is not None)
    elif record["event"] == "validation":
        yield "step", "Validation accuracy (%)", 100 * record["accuracy"]
    elif record["event"] == "labels":
        yield from (("round", title, record[key]) for key, title in _ROUND_METRIC_TITLES.items() if key in record)
