"""Which code this is."""

import functools
import hashlib
from collections.abc import Iterable
from pathlib import Path

VERSION = "0.2.0.dev0"
FIRST_RELEASE = "0.1.0"
"""It wrote no version into its results."""


def source_hash(paths: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()[:8]


@functools.cache
def code_version() -> str:
    """The release and a hash of the source, since a checkout changes while its version number stands still."""
    return f"{VERSION}+{source_hash(Path(__file__).parents[1].rglob('*.py'))}"
