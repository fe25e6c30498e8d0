"""A comparison as a table in the terminal, and in Markdown, CSV and LaTeX."""

import re
from typing import Any

import pyarrow as pa
from etils import epath

from tulse_jax.core import storage, tables
from tulse_jax.core.console import say
from tulse_jax.core.version import code_version

HEADINGS = (
    "Model",
    "ACC@1 (95%)",
    "SD of seeds",
    "ACC@5",
    "ACC@1 seen",
    "Macro-F1",
    "From best (95%)",
    "Fit, s",
    "Notes",
)
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}


def _cells(row: dict[str, Any]) -> list[str]:
    accuracy = "{:.1f} ({:.1f} to {:.1f})".format(*(100 * row[key] for key in ("acc@1", "acc@1_low", "acc@1_high")))
    other_code = [version for version in row["code"].split() if version != code_version()]
    gap = "{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * row[key] for key in ("gap", "gap_low", "gap_high")))
    notes = {
        "dates": row["uses_dates"],
        "outside": row["fit_seconds"] is None,
        "capped": row["capped"],
        "one run": row["runs"] == 1,
        f"made by other code: {' '.join(other_code)}": bool(other_code),
    }
    return [
        row["model"],
        accuracy,
        "" if row["acc@1_std"] is None else f"{100 * row['acc@1_std']:.1f}",
        *(f"{100 * row[name]:.1f}" for name in ("acc@5", "acc@1_seen", "macro_f1")),
        gap if row["gap_low"] or row["gap_high"] else "",
        "" if row["fit_seconds"] is None else f"{row['fit_seconds']:.0f}",
        ", ".join(note for note, holds in notes.items() if holds),
    ]


def _markdown(rows: list[list[str]], caption: str) -> str:
    lines = ["| " + " | ".join(re.sub(r"([\\`*_|<>\[\]&])", r"\\\1", cell) for cell in row) + " |" for row in rows]
    return "\n".join([caption, "", lines[0], "|---" * len(HEADINGS) + "|", *lines[1:], ""])


def _latex(rows: list[list[str]], caption: str) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\~^&%$#_{}]", lambda match: _LATEX.get(match[0], "\\" + match[0]), text)

    lines = ["{}" + " & ".join(map(escaped, row)) + r" \\" for row in rows]
    return "\n".join(
        [f"% {caption}", r"\begin{tabular}{lrrrrrrrl}", lines[0], r"\hline", *lines[1:], r"\end{tabular}", ""]
    )


def write_all(summary: pa.Table, folder: epath.Path, caption: str) -> None:
    rows = [list(HEADINGS), *map(_cells, summary.to_pylist())]
    tables.write_tables([summary], folder / "compare.csv")
    for ending, render in (("md", _markdown), ("tex", _latex)):
        with storage.write_whole(folder / f"compare.{ending}") as file:
            file.write(render(rows, caption).encode())
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    say(f"\n{caption}")
    for row in rows:
        say("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
