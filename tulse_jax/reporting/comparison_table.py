"""A comparison as a table in the terminal, and in Markdown, CSV and LaTeX."""

import re
from typing import Any

import pyarrow as pa
from etils import epath

from tulse_jax.core import storage, tables
from tulse_jax.core.console import say

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}

Row = dict[str, Any]


def _percent(value: float | None) -> str:
    return "" if value is None else f"{100 * value:.1f}"


def _seconds(value: float | None) -> str:
    return "" if value is None else f"{value:.0f}"


def _with_interval(row: Row, name: str, sign: str = "") -> str:
    value, low, high = (f"{100 * row[key]:{sign}.1f}" for key in (name, f"{name}_low", f"{name}_high"))
    return f"{value} ({low} to {high})"


def _linker_cells(row: Row) -> dict[str, str]:
    return {
        "ACC@1 (95%)": _with_interval(row, "acc@1"),
        "SD of runs": _percent(row["acc@1_std"]),
        "ACC@5": _percent(row["acc@5"]),
        "ACC@1 seen": _percent(row["acc@1_seen"]),
        "Macro-P": _percent(row["macro_precision"]),
        "Macro-R": _percent(row["macro_recall"]),
        "Macro-F1": _percent(row["macro_f1"]),
        "From best (95%)": _with_interval(row, "gap", "+") if row["gap_low"] or row["gap_high"] else "",
        "Val. ACC@1": _percent(row["validation_acc@1"]),
        "Val. F1": _percent(row["validation_macro_f1"]),
    }


def _detector_cells(row: Row) -> dict[str, str]:
    caught = [name for name in row if name.startswith("caught_") and not name.endswith("_std")]
    return {
        "AUC": _percent(row["auc"]),
        "SD of runs": _percent(row["auc_std"]),
        "False alarms": _percent(row["false_alarms"]),
        **{name.removeprefix("caught_"): _percent(row[name]) for name in caught},
        "Macro-P": _percent(row["macro_precision"]),
        "Macro-R": _percent(row["macro_recall"]),
        "Macro-F1": _percent(row["macro_f1"]),
        "Val. AUC": _percent(row["validation_auc"]),
        "Val. false alarms": _percent(row["validation_false_alarms"]),
    }


def _cells(row: Row) -> dict[str, str]:
    notes = {
        "dates": row["uses_dates"],
        "outside": not row["code"],
        "capped": row["capped"],
        "one run": row["runs"] == 1,
        f"made by other code: {row['other_code']}": row["other_code"],
    }
    return {
        "Model": row["model"],
        **(_linker_cells(row) if "acc@1" in row else _detector_cells(row)),
        "Train, s": _seconds(row["train_seconds"]),
        "Other, s": _seconds(row["other_seconds"]),
        "Notes": ", ".join(note for note, holds in notes.items() if holds),
    }


def _markdown(rows: list[list[str]], caption: str) -> str:
    lines = ["| " + " | ".join(re.sub(r"([\\`*_|<>\[\]&])", r"\\\1", cell) for cell in row) + " |" for row in rows]
    return "\n".join([caption, "", lines[0], "|---" * len(rows[0]) + "|", *lines[1:], ""])


def _latex(rows: list[list[str]], caption: str) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\~^&%$#_{}]", lambda match: _LATEX.get(match[0], "\\" + match[0]), text)

    lines = ["{}" + " & ".join(map(escaped, row)) + r" \\" for row in rows]
    alignment = "l" + "r" * (len(rows[0]) - 2) + "l"
    return "\n".join(
        [f"% {caption}", rf"\begin{{tabular}}{{{alignment}}}", lines[0], r"\hline", *lines[1:], r"\end{tabular}", ""]
    )


def write_all(summary: pa.Table, folder: epath.Path, caption: str) -> None:
    cells = [_cells(row) for row in summary.to_pylist()]
    rows = [list(cells[0]), *(list(row.values()) for row in cells)]
    tables.write_tables([summary], folder / "compare.csv")
    for ending, render in (("md", _markdown), ("tex", _latex)):
        with storage.write_whole(folder / f"compare.{ending}") as file:
            file.write(render(rows, caption).encode())
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    say(f"\n{caption}")
    for row in rows:
        say("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
