"""The values of a release's further columns, under the codes that they have in the raw data."""

import dataclasses
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from tulse_jax.data.load import Whole

MOST_UNKNOWN = 0.02


def _meaning(text: str | None) -> str | float:
    """Another tool may write 12.50 as 12.5."""
    bare = (text or "").strip()
    try:
        return float(bare.replace(",", "."))
    except ValueError:
        return bare.casefold()


def codes_of(column: pa.ChunkedArray, known: pa.Table) -> np.ndarray:
    """A value that the raw data lacks gets a negative code of its own."""
    by_text = dict(zip(known["text"].to_pylist(), known["code"].to_pylist(), strict=True))
    by_meaning = {_meaning(text): code for text, code in by_text.items()}
    encoded = column.cast(pa.string()).fill_null("").combine_chunks().dictionary_encode()
    by_text.setdefault("", 0)  # A value that is withheld is no other form of it.
    texts = encoded.dictionary.to_pylist()
    codes = [by_text.get(text, by_meaning.get(_meaning(text), -2 - number)) for number, text in enumerate(texts)]
    return np.array(codes, np.int64)[encoded.indices]


def recoded(names: Iterable[str], codes: Iterable[np.ndarray]) -> list[str]:
    """The columns whose values the raw data often lacks. No attack tests what a hash or another unit gives away."""
    return [name for name, column in zip(names, codes, strict=True) if np.mean(column < 0) > MOST_UNKNOWN]


def with_codes_of(data: Whole, release: Whole) -> Whole:
    """Both were read with the same extra columns."""
    records = release.trajectories
    if records.extras is None:
        return release
    columns = zip(records.extras.T, release.extra_values.values(), data.extra_values.values(), strict=True)
    codes = [codes_of(own["text"], known)[np.searchsorted(own["code"], code)] for code, own, known in columns]
    return dataclasses.replace(release, trajectories=dataclasses.replace(records, extras=np.column_stack(codes)))
