"""Figures, drawn without a display."""

import io
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from fairseq_fsic.evaluation.intervals import Interval

Curve = tuple[Sequence[float], Sequence[float]]


def curves(lines: Mapping[str, Curve], title: str, x_label: str = "update") -> bytes:
    figure = Figure(figsize=(5.2, 3.2), layout="constrained")
    axes = figure.subplots()
    for name, (x, y) in lines.items():
        axes.plot(x, y, marker="o" * (len(x) < 20), label=name)
    axes.set(xlabel=x_label, title=title)
    axes.spines[["top", "right"]].set_visible(False)
    if list(lines) != [title]:
        axes.legend(frameon=False)
    return _png(figure)


def intervals(panels: Mapping[str, Mapping[str, Interval | None]]) -> bytes:
    """A panel for each title, with the same rows."""
    rows = list(next(iter(panels.values())))
    figure = Figure(figsize=(8, 1.1 + 0.35 * len(rows)), layout="constrained")
    columns = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (title, values) in zip(columns, panels.items(), strict=True):
        for row, value in enumerate(values.values()):
            if value:
                axes.plot([value.low, value.high], [row, row], color="C0")
                axes.plot(value.mean, row, "o", color="C0")
        axes.axvline(0, color="grey", linewidth=0.8)
        axes.set(title=title, ylim=(len(rows) - 0.5, -0.5))
        axes.set_yticks(range(len(rows)), rows, parse_math=False)
    return _png(figure)


def _png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=130)
    return file.getvalue()
