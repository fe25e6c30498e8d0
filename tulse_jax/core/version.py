"""Which code this is."""

import functools
import hashlib
from pathlib import Path

VERSION = "0.2.0.dev0"
FIRST_RELEASE = "0.1.0"
"""It wrote no version into its results."""


@functools.cache
def code_version() -> str:
    """The release and a hash of the source, since a checkout changes while its version number stands still."""
    package = Path(__file__).parents[1]
    digest = hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        digest.update(path.read_text("utf-8").encode())
    return f"{VERSION}+{digest.hexdigest()[:8]}"
