"""Delimited text, with or without a header."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterator
from typing import IO

import charset_normalizer
import pyarrow as pa
import pyarrow.csv

from tulse_jax.core.errors import InputError
from tulse_jax.data.reader import columns
from tulse_jax.data.reader.chunk import Chunk
from tulse_jax.data.settings import ReadSettings

MAX_LINE_BYTES = 2**20
BLOCK_BYTES = 4 * 2**20
MAX_TITLE_ROWS = 100
DELIMITERS = "\t;,|"

# Published files without a header, by the look of a row.
_HEADERLESS = {
    r"[^\t]*\t\d{4}-\d\d-\d\dT[^\t]*(\t[^\t]*){3}": ["user", "utc", "latitude", "longitude", "place"],
    r"([^\t]*\t){7}\w{3} \w{3} \d\d [\d:]{8} \+0000 \d{4}": [
        *("user", "place", "category id", "category", "latitude", "longitude", "offset", "utc")
    ],
}

Opener = Callable[[], IO[bytes]]


def _encoding(open_bytes: Opener) -> str:
    with open_bytes() as stream:
        # Only bytes beyond ASCII tell encodings apart, and the first of them may come late.
        blocks = iter(lambda: stream.read(2**16) + stream.readline(MAX_LINE_BYTES), b"")
        sample = next((block for block in blocks if not block.isascii() or b"\0" in block), b"\n")
    sample += b"\n" * (len(sample) % 2)  # UTF-16 comes in pairs.
    encodings = ["utf_8", "utf_16", "cp1252"]
    best = charset_normalizer.from_bytes(sample, cp_isolation=encodings, threshold=1.0).best()
    if best is None:
        raise InputError("This is not a table in UTF-8, UTF-16 or Windows-1252 text.")
    return best.encoding


def _header(lines: list[str], settings: ReadSettings) -> tuple[list[str], str, int]:
    """The column names, the delimiter, and how many lines stand above the data."""
    filled = {number: line for number, line in enumerate(lines) if line.strip(DELIMITERS + " ")}
    if not filled:
        raise InputError("The file is empty.")
    roles = {n: columns.count_roles(re.split(f"[{DELIMITERS}]", line), settings) for n, line in filled.items()}
    number = max(roles, key=roles.__getitem__)
    if roles[number] < 2:
        for (first, line), (look, names) in itertools.product(filled.items(), _HEADERLESS.items()):
            if re.fullmatch(look, line.strip(" ")):
                return names, "\t", 0 if first < 3 else first
    try:
        delimiter = csv.Sniffer().sniff(filled[number].replace('"', ""), DELIMITERS).delimiter
        return (next(csv.reader([filled[number]], delimiter=delimiter, skipinitialspace=True)), delimiter, number + 1)
    except csv.Error:
        raise InputError(
            "This is not a table: no header of names with commas, semicolons or tabs between them."
        ) from None


def read_as_texts(open_bytes: Opener, most_rows: int | None = None) -> pa.Table:
    """A small table whose first line is its header, such as a key."""
    with io.TextIOWrapper(open_bytes(), _encoding(open_bytes), newline="") as text:
        header = text.readline(MAX_LINE_BYTES).lstrip("\ufeff")
        try:
            delimiter = csv.Sniffer().sniff(header.replace('"', ""), DELIMITERS).delimiter
            names, *rows = csv.reader([header, *itertools.islice(text, most_rows)], delimiter=delimiter)
            columns = list(zip(names, *(row for row in rows if any(row)), strict=True))
        except (csv.Error, ValueError):
            raise InputError("This is not a table with a header, and as many values in each row.") from None
    return pa.table({name.strip(): pa.array(map(str.strip, values), pa.string()) for name, *values in columns})


def read_text(open_bytes: Opener, settings: ReadSettings) -> Iterator[Chunk]:
    encoding = _encoding(open_bytes)
    with io.TextIOWrapper(open_bytes(), encoding) as text:
        lines = [text.readline(MAX_LINE_BYTES).rstrip("\n").lstrip("\ufeff") for _ in range(MAX_TITLE_ROWS)]
    too_long = InputError(f"A line is over {MAX_LINE_BYTES:,} bytes, or a quote is never closed. Mend it.")
    if max(map(len, lines)) >= MAX_LINE_BYTES:
        raise too_long
    names, delimiter, rows_above = _header(lines, settings)
    found = columns.find_columns(names, settings)
    sources = {role: names[number].strip() for role, number in found.items()}
    numbers = {role: str(number) for role, number in found.items()}
    malformed: list[bool] = []

    def count_malformed(row: pa.csv.InvalidRow) -> str:
        if "\n" in row.text:  # An open quote has swallowed the rows below it.
            return "error"
        if row.text.strip(DELIMITERS + " "):
            malformed.append(True)
        return "skip"

    with open_bytes() as stream:
        try:
            batches = pa.csv.open_csv(
                stream,
                pa.csv.ReadOptions(
                    use_threads=False,
                    block_size=BLOCK_BYTES,
                    skip_rows=rows_above,
                    column_names=[str(number) for number in range(len(names))],
                    encoding=encoding,
                ),
                pa.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, invalid_row_handler=count_malformed),
                pa.csv.ConvertOptions(
                    column_types=dict.fromkeys(numbers.values(), pa.string()),
                    include_columns=sorted(set(numbers.values())),
                ),
            )
            for batch in batches:
                yield Chunk(pa.table({role: batch[number] for role, number in numbers.items()}), sources, names)
        except pa.ArrowInvalid as error:
            if "straddl" in str(error) or "Expected" in str(error):
                raise too_long from error
            if "Empty CSV" not in str(error):
                raise
    yield Chunk(pa.table(dict.fromkeys(numbers, pa.array([], pa.string()))), sources, names, len(malformed))
