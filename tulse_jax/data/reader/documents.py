"""JSON: a record on each line, a list of records, GeoJSON, and MDS trips. Numbers stay text, so none is rounded."""

import functools
import io
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa

from tulse_jax.core.errors import InputError
from tulse_jax.data.reader import files, text
from tulse_jax.data.reader.sheet import SAMPLE_ROWS, Rows, Sheet, document_bytes, document_too_large, refuse_too_wide
from tulse_jax.data.settings import ReadSettings

RECORDS_AT_ONCE = 20_000
SIGNATURE_CHARACTERS = 2**16
_FOREIGN = {
    "Google Takeout's Timeline": r'"(latitudeE7|latE7|timelineObjects|semanticSegments|timelinePath|topCandidate)"',
    "OwnTracks": r'"_type"\s*:\s*"location"',
}
Record = dict[str, Any]
_decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str).decode


def _flat(record: Record, prefix: str = "") -> Record:
    """`{"start": {"lat": 1}}` gives `start.lat`. A feature's properties stand as they are."""
    flat: Record = {}
    for name, value in record.items():
        if isinstance(value, dict) and "coordinates" not in value:
            flat |= _flat(value, prefix if name == "properties" else f"{prefix}{name}.")
        else:
            flat[prefix + name] = value
    return flat


def _text(value: Any) -> str | None:
    if isinstance(value, dict):
        return f'{{"type": {json.dumps(value.get("type", "Point"))}, "coordinates": {_text(value["coordinates"])}}}'
    if isinstance(value, list):
        return json.dumps(value).replace('"', "") if not any(isinstance(item, dict) for item in value[:1]) else "…"
    return value if value is None or isinstance(value, str) else str(value).lower()


def _is_list_of_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _points_of(record: Any) -> list[Record]:
    """A record that holds its points, as an MDS trip does in its route, gives each of them its own values."""
    if not isinstance(record, dict):
        raise InputError(f"{str(record)[:40]!r} is not a record of named values.")
    flat = _flat(record)
    nested = [
        name
        for name in flat
        if re.search(r"(^|\.)(features|points|telemetry|data|results|records|items)$", name)
        and _is_list_of_records(flat[name])
    ]
    if not nested:
        return [flat]
    own = {name: value for name, value in flat.items() if name != nested[0] and not re.match("start|end", name)}
    return [own | _flat(point) for point in flat[nested[0]] if isinstance(point, dict)]


def _records_in(document: Any) -> list:
    """The one list of records, at whatever depth."""
    if isinstance(document, list):
        return document
    lists = {name: value for name, value in _flat(document).items() if _is_list_of_records(value)}
    if len(lists) > 1 and "features" not in lists:
        raise InputError(f"It holds several lists of records: {', '.join(list(lists)[:5])}. Save the one with points.")
    is_empty = not lists and [] in _flat(document).values()
    return [] if is_empty else lists.get("features") or next(iter(lists.values()), [document])


def _parsed(content: str, where: str = "") -> Any:
    try:
        return _decode(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where or 'It'} is not JSON, or is cut short: {error}.") from None


def _sheet(records: Callable[[], Iterable]) -> Sheet:
    def points() -> Iterator[Record]:
        return itertools.chain.from_iterable(map(_points_of, records()))

    first = list(itertools.islice(points(), RECORDS_AT_ONCE))
    names = list(dict.fromkeys(name for record in first for name in record))
    refuse_too_wide(len(names))

    def rows(numbers: list[int]) -> Iterator[Rows]:
        rest = points()
        while batch := [[_text(r.get(names[n])) for n in numbers] for r in itertools.islice(rest, RECORDS_AT_ONCE)]:
            yield Rows(
                {n: pa.array(values, pa.string()) for n, values in zip(numbers, zip(*batch, strict=True), strict=True)}
            )

    return Sheet(names, lambda n: [_text(r.get(names[n])) or "" for r in first[:SAMPLE_ROWS]], rows, not first)


def _records_on_lines(open_bytes: text.Opener, encoding: str) -> Iterator[Any]:
    lines = enumerate(text.lines_of(open_bytes, encoding), 1)
    return (_parsed(line.lstrip("\x1e"), f"Line {number:,}") for number, line in lines if line.strip())


def read_json(open_bytes: text.Opener, settings: ReadSettings, is_in_lines: bool) -> Sheet:
    encoding = settings.text_encoding or "utf-8-sig"
    with io.TextIOWrapper(open_bytes(), encoding) as stream:
        start = stream.read(SIGNATURE_CHARACTERS)
        for name in (name for name, signature in _FOREIGN.items() if re.search(signature, start)):
            raise files.foreign(name)
        if is_in_lines or re.match(r"\s*\{.*\}\s*\n\s*\{", start):  # Spark and BigQuery call theirs .json too.
            return _sheet(functools.partial(_records_on_lines, open_bytes, encoding))
        content = start + stream.read(document_bytes(settings.memory_limit_mb))
    if len(content) > document_bytes(settings.memory_limit_mb):
        raise document_too_large(settings.memory_limit_mb)
    document = _parsed(content)
    records = _records_in(document) if isinstance(document, dict | list) else [document]
    return _sheet(lambda: records)
