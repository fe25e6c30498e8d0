"""Delimited text, with or without a header."""

import csv
import functools
import io
import itertools
import re
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple

import charset_normalizer
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tulse_jax.core.errors import InputError
from tulse_jax.data.reader import headers
from tulse_jax.data.reader.sheet import MAX_LINE_BYTES, MAX_TITLE_ROWS, SAMPLE_ROWS, Rows, Sheet, line_too_long
from tulse_jax.data.settings import ReadSettings

BLOCK_BYTES = 4 * 2**20
SEARCHED_BLOCKS = 4096
"""Of 64 kB, for the first byte that tells encodings apart."""
MOST_MALFORMED_IN_A_ROW = 200_000
DELIMITERS = "\t;,|"
SPACES = " "

# Published files without a header, by the look of a row.
_HEADERLESS = {
    r"[^\t]*\t\d{4}-\d\d-\d\dT[^\t]*(\t[^\t]*){3}": ["user", "utc", "latitude", "longitude", "place"],
    r"([^\t]*\t){7}\w{3} \w{3} \d\d [\d:]{8} \+0000 \d{4}": [
        *("user", "place", "category id", "category", "latitude", "longitude", "offset", "utc")
    ],
}

Opener = Callable[[], IO[bytes]]


class Dialect(NamedTuple):
    names: list[str]
    delimiter: str
    lines_above: int


def encoding_of(open_bytes: Opener, settings: ReadSettings) -> str:
    if settings.text_encoding:
        return settings.text_encoding
    with open_bytes() as stream:
        # Only bytes beyond ASCII tell encodings apart, and the first of them may come late.
        blocks = itertools.islice(iter(lambda: stream.read(2**16) + stream.readline(2**16), b""), SEARCHED_BLOCKS)
        sample = next((block for block in blocks if not block.isascii() or b"\0" in block), b"\n")
        sample += stream.readline(MAX_LINE_BYTES) * (not sample.endswith(b"\n"))
    sample += b"\n" * (len(sample) % 2)  # UTF-16 comes in pairs.
    encodings = ["utf_8", "utf_16", "cp1252"]
    best = charset_normalizer.from_bytes(sample, cp_isolation=encodings, threshold=1.0).best()
    if best is None:
        raise InputError("This is not a table in UTF-8, UTF-16 or Windows-1252. Name another with --text_encoding.")
    return best.encoding


def lines_of(open_bytes: Opener, encoding: str) -> Iterator[str]:
    with io.TextIOWrapper(open_bytes(), encoding) as text:
        while line := text.readline(MAX_LINE_BYTES):
            if len(line) >= MAX_LINE_BYTES:
                raise line_too_long()
            yield line.rstrip("\n").lstrip("\ufeff")


def _cells(lines: list[str], delimiter: str) -> list[list[str]]:
    if delimiter == SPACES:
        return [line.split() for line in lines]
    csv.field_size_limit(max(MAX_LINE_BYTES, csv.field_size_limit()))
    return [next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) for line in lines]


def _given_dialect(lines: list[str], names: list[str]) -> Dialect:
    tables = {delimiter: _cells(lines, delimiter) for delimiter in DELIMITERS + SPACES}
    present = [
        delimiter
        for delimiter, table in tables.items()
        if 2 * sum(len(cells) > 1 for cells in table) > sum(map(bool, lines))
    ]
    for delimiter in present:
        if (first := headers.first_row_of_values(tables[delimiter], names)) is not None:
            return Dialect(names, delimiter, first)
    raise headers.wrong_count_of_names(tables[(present or ",")[0]], names)


def _with_unnamed(names: list[str], rows: list[list[str]]) -> list[str]:
    """Every row may end in a delimiter, or start with one of R's row names."""
    rows = [cells for cells in rows if any(cells)]
    if not rows or any(len(cells) != len(names) + 1 for cells in rows):
        return names
    if not any(cells[-1].strip() for cells in rows):
        return [*names, ""]
    return ["", *names] if [cells[0] for cells in rows] == [str(n + 1) for n in range(len(rows))] else names


def _dialect(lines: list[str], settings: ReadSettings) -> Dialect:
    if names := settings.column_names():
        return _given_dialect(lines, names)
    is_delimited = any(set(line) & set(DELIMITERS) for line in lines[-10:])
    rough = [re.split(f"[{DELIMITERS}]", line) if is_delimited else line.split() for line in lines]
    number, known = headers.likeliest_header(rough, settings)
    if known < 2:
        for (first, line), (look, names) in itertools.product(enumerate(lines), _HEADERLESS.items()):
            if re.fullmatch(look, line.strip(" ")):
                return Dialect(names, "\t", 0 if first < 3 else first)
    try:
        is_spaced = not is_delimited and len(rough[number]) >= 3
        delimiter = SPACES if is_spaced else csv.Sniffer().sniff(lines[number].replace('"', ""), DELIMITERS).delimiter
    except csv.Error:
        raise InputError("This is not a table: no header of names with commas, tabs or spaces between them.") from None
    [names] = _cells([lines[number]], delimiter)
    if known < 2:
        headers.refuse_values_as_names(names)
    return Dialect(_with_unnamed(names, _cells(lines[number + 1 :], delimiter)), delimiter, number + 1)


class Malformed:
    """Counts the rows that Arrow cannot cut into the right number of fields."""

    def __init__(self) -> None:
        self._rows = 0
        self._calls = 0

    def __call__(self, row: pa.csv.InvalidRow) -> str:
        self._calls += 1
        self._rows += bool(row.text.strip(DELIMITERS + SPACES))
        has_open_quote = "\n" in row.text  # It has swallowed the rows below it.
        return "error" if has_open_quote or self.is_hopeless else "skip"

    @property
    def is_hopeless(self) -> bool:
        return self._calls > MOST_MALFORMED_IN_A_ROW

    def taken(self) -> int:
        """Since the last call."""
        rows = self._rows
        self._rows = self._calls = 0
        return rows

    def explained(self, error: pa.ArrowInvalid) -> Exception:
        if self.is_hopeless:
            return InputError(
                f"Over {MOST_MALFORMED_IN_A_ROW:,} rows together have the wrong number of fields. Mend them."
            )
        if "straddl" in str(error) or "Expected" in str(error):
            return line_too_long()
        return UnicodeError() if "UTF8" in str(error) else error


def _split_at_spaces(lines: pa.Array, width: int, numbers: list[int]) -> Rows:
    lines = pc.utf8_trim_whitespace(lines)
    fields = pc.utf8_split_whitespace(lines.filter(pc.not_equal(lines, "")))
    whole = fields.filter(pc.equal(pc.list_value_length(fields), width))
    return Rows({number: pc.list_element(whole, number) for number in numbers}, len(fields) - len(whole))


def _rows(open_bytes: Opener, encoding: str, dialect: Dialect, numbers: list[int]) -> Iterator[Rows]:
    is_spaced = dialect.delimiter == SPACES  # Arrow takes each space for a delimiter, so it reads whole lines.
    names = ["0"] if is_spaced else [str(number) for number in range(len(dialect.names))]
    wanted = names if is_spaced else [str(number) for number in sorted(set(numbers))]
    malformed = Malformed()
    with open_bytes() as stream:
        try:
            for batch in pa.csv.open_csv(
                stream,
                pa.csv.ReadOptions(
                    use_threads=False,
                    block_size=BLOCK_BYTES,
                    skip_rows=dialect.lines_above,
                    column_names=names,
                    encoding=encoding,
                ),
                pa.csv.ParseOptions(
                    delimiter="\x1f" if is_spaced else dialect.delimiter,
                    newlines_in_values=True,
                    invalid_row_handler=malformed,
                ),
                pa.csv.ConvertOptions(column_types=dict.fromkeys(wanted, pa.string()), include_columns=wanted),
            ):
                if is_spaced:
                    yield _split_at_spaces(batch[0], len(dialect.names), numbers)
                else:
                    yield Rows({number: batch[str(number)] for number in numbers}, malformed.taken())
        except pa.ArrowInvalid as error:
            if "Empty CSV" not in str(error):
                raise malformed.explained(error) from None
    if rest := malformed.taken():
        yield Rows(dict.fromkeys(numbers, pa.array([], pa.string())), rest)


def read_text(open_bytes: Opener, settings: ReadSettings) -> Sheet:
    encoding = encoding_of(open_bytes, settings)
    lines = []
    size = 0
    for line in itertools.islice(lines_of(open_bytes, encoding), MAX_TITLE_ROWS + SAMPLE_ROWS):
        lines.append(line)
        if (size := size + len(line)) > BLOCK_BYTES:
            break
    if not any(line.strip() for line in lines):
        return Sheet([], lambda _: [], lambda _: iter([]), is_empty=len(lines) < SAMPLE_ROWS)
    dialect = _dialect(lines[:MAX_TITLE_ROWS], settings)
    below = lines[dialect.lines_above :]
    first_rows = functools.cache(lambda: [c for c in _cells(below, dialect.delimiter) if len(c) == len(dialect.names)])
    is_guessed = encoding == "cp1252" and not settings.text_encoding and not "".join(lines).isascii()
    return Sheet(
        dialect.names,
        head=lambda number: [cells[number] for cells in first_rows()],
        rows=functools.partial(_rows, open_bytes, encoding, dialect),
        is_empty=len(lines) < SAMPLE_ROWS and not any(line.strip() for line in below),
        remark="It was read as Windows-1252 (see --text_encoding)." * is_guessed,
    )
