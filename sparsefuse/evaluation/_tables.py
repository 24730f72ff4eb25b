"""A comparison as CSV, Markdown, LaTeX and plain text. Names stay text in each."""

import csv
import io
import math
import re
from collections.abc import Callable

from sparsefuse.evaluation._results import Comparison, Mean, SummaryRow
from sparsefuse.metrics._table import METRICS

_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {character: "{" + character + "}" for character in "[]*"}  # `\\` would take these as its own.
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def number(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "n/a"
    return f"{value:.{4 if abs(value) < 10 else 2}f}"


def mean_text(mean: Mean, row: SummaryRow) -> str:
    """Say how many scenes a mean covers, if that is fewer than the method has."""
    is_partial = 0 < mean.n_scenes < row.n_scenes
    return number(mean.value) + f" (n={mean.n_scenes})" * is_partial


def legend(comparison: Comparison) -> list[str]:
    """Explain whatever is missing from the summary."""
    rows, lines = comparison.summary(), []
    if any(row.n_scenes < len(comparison.scenes) for row in rows):
        lines.append("A method that lacks scenes is averaged over those it has, and is not ranked.")
    if any(mean.n_scenes < row.n_scenes for row in rows for mean in row.means.values()):
        lines.append("Undefined scores are left out: (n=...) counts the rest, and n/a means none.")
    return lines


def scores_csv(comparison: Comparison) -> str:
    def text(name: str) -> str:
        return "'" + name if name.lstrip(" ").startswith(tuple("=+-@\t\r\n")) else name

    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(["scene", "method", *comparison.metrics, "seconds"])
    for scene in comparison.scenes:
        for label, result in scene.results.items():
            scores = ["" if math.isnan(value) else value for value in result.scores.values()]
            writer.writerow([text(scene.name), text(label), *scores, result.seconds])
    return buffer.getvalue()


def plain_table(comparison: Comparison) -> str:
    rows = _cells(comparison, str, ("", " (lower)"), {1: "*{}"})
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)])
        for row in rows
    ]
    return "\n".join([*lines, "* is best.", *legend(comparison)])


def markdown_table(comparison: Comparison) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$!]", r"\\\g<0>", text)

    header, *rows = _cells(comparison, escape, (" ↑", " ↓"), {1: "**{}**", 2: "*{}*"})
    rule = ["---"] + ["---:"] * (len(header) - 1)
    lines = ["| " + " | ".join(row) + " |" for row in (header, rule, *rows)]
    return "\n".join([*lines, "", "Bold is best, and italic second.", *legend(comparison), ""])


def latex_table(comparison: Comparison) -> str:
    header, *rows = _cells(
        comparison,
        lambda text: text.translate(_LATEX_ESCAPES),
        (r" $\uparrow$", r" $\downarrow$"),
        {1: r"\textbf{{{}}}", 2: r"\underline{{{}}}"},
    )
    notes = ["Bold is best, and underlined second.", *legend(comparison)]
    lines = [
        *(f"% {note}" for note in notes),
        rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
        r"\hline",
        " & ".join(header) + r" \\ \hline",
        *(" & ".join(row) + r" \\" for row in rows),
        r"\hline",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _cells(
    comparison: Comparison,
    escape: Callable[[str], str],
    directions: tuple[str, str],
    marks: dict[int | None, str],
) -> list[list[str]]:
    names = [
        escape(name) + directions[not METRICS[name].higher_is_better] for name in comparison.metrics
    ]
    table = [["Method", "Scenes", *names, "Seconds"]]
    for row in comparison.summary():
        means = [
            marks.get(mean.rank, "{}").format(mean_text(mean, row)) for mean in row.means.values()
        ]
        label, scenes = " ".join(row.label.split()), f"{row.n_scenes}/{len(comparison.scenes)}"
        table.append(
            [escape(label), scenes, *means, "" if row.seconds is None else f"{row.seconds:.3f}"]
        )
    return table
