"""Renders a study's summary for a terminal, and as CSV, Markdown and LaTeX."""

import re

from fslkit.base.text_tables import format_columns, format_csv
from fslkit.studies.summary import Arm, ArmResult, Summary

_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
)


def format_arm_label(arm: Arm) -> str:
    """Return the arm's name on one line, followed by the qualifiers of its results."""
    qualifiers = dict.fromkeys(qualifier for result in arm.results for qualifier in result.qualifiers)
    return " ".join(arm.name.split()) + f" ({', '.join(qualifiers)})" * bool(qualifiers)


def _format_difference(summary: Summary, arm: Arm, result: ArmResult) -> list[str]:
    if result.difference is None:
        return ["", "baseline" * (arm.name == summary.baseline)]
    return [result.difference.formatted_mean, result.difference.verdict]


def _collect_notes(summary: Summary) -> list[str]:
    failures = [f"'{name}' failed: {reason.splitlines()[0]}" for name, reason in summary.failures.items()]
    return [*summary.notes, *failures]


def render_terminal(summary: Summary) -> str:
    blocks = []
    for task, results in summary.group_by_task().items():
        rows = [
            [format_arm_label(arm), result.formatted_accuracy, *_format_difference(summary, arm, result)]
            for arm, result in results
        ]
        blocks.append(format_columns([[task, "accuracy (%)", "difference", ""], *rows]))
    return "\n\n".join([*blocks, "\n".join(_collect_notes(summary))])


def _build_wide_rows(summary: Summary) -> list[list[str]]:
    """Return a header row, then one row per arm with two columns per task."""
    tasks = summary.group_by_task()
    rows = [["Arm", *(header for task in tasks for header in (f"{task} (%)", "Difference"))]]
    for arm in summary.arms:
        row = [format_arm_label(arm)]
        for result in arm.results:
            row += [result.formatted_accuracy, ", ".join(filter(None, _format_difference(summary, arm, result)))]
        rows.append(row if arm.results else row + ["failed", ""] * len(tasks))
    return rows


def render_markdown(summary: Summary) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*|<>\[\]&~$#]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", text)

    header, *rows = (f"| {' | '.join(map(escape, row))} |" for row in _build_wide_rows(summary))
    separator = "|---" * (1 + 2 * len(summary.group_by_task())) + "|"
    return "\n".join([header, separator, *rows, "", *map(escape, _collect_notes(summary)), ""])


def render_latex(summary: Summary) -> str:
    header, *rows = (
        " & ".join(cell.translate(_LATEX_ESCAPES) for cell in row) + r" \\" for row in _build_wide_rows(summary)
    )
    comments = [f"% {' '.join(note.split())}" for note in ("Needs the booktabs package.", *_collect_notes(summary))]
    opening = rf"\begin{{tabular}}{{l{'rl' * len(summary.group_by_task())}}}"
    return "\n".join([*comments, opening, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", "\\end{tabular}\n"])


def render_csv(summary: Summary) -> str:
    result_columns = ("split", "ways", "shots", "episodes", "transductive", "accuracy", "ci95")
    trailing_columns = ("measure", "seen_classes")
    difference_columns = {"difference": "mean", "difference_ci95": "ci95", "p": "p", "p_holm": "p_holm"}
    rows: list[list[object]] = [["arm", "seeds", *result_columns, *difference_columns, "verdict", *trailing_columns]]
    for arm in summary.arms:
        for result in arm.results:
            cells = [getattr(result, key) for key in result_columns]
            cells += [getattr(result.difference, key, None) for key in difference_columns.values()]
            cells += [_format_difference(summary, arm, result)[1], *(getattr(result, key) for key in trailing_columns)]
            rows.append([arm.name, len(result.by_seed), *cells])
        if arm.failure is not None:
            empty_cells = [None] * (1 + len(result_columns) + len(difference_columns))
            rows.append([arm.name, *empty_cells, "failed", *[None] * len(trailing_columns)])
    return format_csv(rows)
