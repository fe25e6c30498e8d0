"""What every layout hands to the reader."""

import dataclasses
from collections.abc import Sequence

import pyarrow as pa

CHUNK_ROWS = 200_000


@dataclasses.dataclass(frozen=True)
class Chunk:
    table: pa.Table
    """Columns named by role, as text or in the types that the source gave them."""
    columns: dict[str, str]
    """Role to the source's own name for it."""
    names: Sequence[str] = ()
    """All the source's columns."""
    malformed_rows: int = 0
    untimed_is_normal: bool = False
    """GPX allows points without a time, so they are no sign of a misread file."""
