"""The random identifiers of a release, and the key that says whose they are."""

import hashlib
import itertools
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tulse_jax.core.piles import Piles
from tulse_jax.privacy.protecting.raw import Raw
from tulse_jax.privacy.protecting.records import Protected

BYTES = 10
RECORDS_PER_HASH = 1024


def drawn(numbers: np.ndarray, secret: bytes, per_hash: int = RECORDS_PER_HASH) -> np.ndarray:
    """[numbers, BYTES]. From a hash: a random generator's raw output would give away its state, and so the noise."""
    groups, group = np.unique(numbers // per_hash, return_inverse=True)
    digests = (hashlib.shake_256(each.to_bytes(8) + secret).digest(BYTES * per_hash) for each in groups.tolist())
    return np.frombuffer(b"".join(digests), np.uint8).reshape(-1, per_hash, BYTES)[group, numbers % per_hash]


def spelled(identifiers: np.ndarray) -> pa.Array:
    digits = np.frombuffer(identifiers.tobytes().hex().encode(), f"S{2 * BYTES}")
    # The letter keeps a spreadsheet from reading 12e345 as a number.
    return pa.array(np.char.add(b"x", digits)).cast(pa.string())


def leading_bits(identifiers: np.ndarray) -> np.ndarray:
    """The first 63 of each."""
    return (identifiers[:, :8].copy().view(">u8").ravel() >> 1).astype(np.int64)


class Key:
    """Takes records in any order, and lists them in that of the input."""

    def __init__(self, raw: Raw, versions: int) -> None:
        self._raw = raw
        self._versions = versions
        self._piles = Piles(raw.room, (len(raw.offsets) - 1) * versions)

    def add(self, protected: Protected, names: Mapping[str, pa.Array]) -> None:
        """Each table of the original names has a pile for every version, so that dummies make no pile larger."""
        offsets = self._raw.offsets
        table = np.searchsorted(offsets, protected.source, "right") - 1
        row = protected.source - offsets[table]
        pile = table * self._versions + row * self._versions // np.diff(offsets)[table]
        self._piles.deal(pa.table({**names, "row": row, "version": protected.version}), pile)

    def tables(self) -> Iterator[pa.Table]:
        piles = self._piles.drained()
        for originals in self._raw.originals:
            for pile in itertools.islice(piles, self._versions):
                key = pile.sort_by([("row", "ascending"), ("version", "ascending")])
                for name in originals.column_names:
                    key = key.append_column(name, originals[name].take(key["row"]))
                yield key.append_column("is_dummy", pc.greater(key["version"], 0)).drop_columns(["row", "version"])
