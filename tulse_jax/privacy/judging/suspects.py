"""From clues to a lineup of the likeliest people for each group of records."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Integer
from scipy import sparse

from tulse_jax.core import ragged
from tulse_jax.linking.evidence.retrieval import best_columns
from tulse_jax.privacy.judging.clues import CELLS, KERNEL, LINKER, PLAIN, TIME_JOIN, Clue
from tulse_jax.privacy.judging.ranker import Lineup
from tulse_jax.privacy.judging.shortlists import without_repeats

BLEND = {LINKER: 1.0, TIME_JOIN: 1.0, KERNEL: 1.0, CELLS: 0.5}
"""The weights by which candidates are chosen."""
MOST_SUSPECTS = 2048
"""Among more people, each piece of the work weighs only those to whom the blend points."""
SUSPECTS_OF_GROUP = 8
RECORDS_AT_ONCE = 2048


def _bags(clue: Clue, group: np.ndarray) -> sparse.csr_array:
    """[groups, keys]: how often each has each."""
    entries = np.repeat(group, np.diff(clue.offsets)), clue.key
    return sparse.csr_array((np.ones(len(clue.key), np.float32), entries), (group.max() + 1, clue.table.shape[0]))


def _blend(clues: Mapping[str, Clue], bags: Mapping[str, sparse.csr_array]) -> sparse.csr_array:
    """A time that thousands share points to nobody, and would fill the product."""
    is_telling = np.diff(clues[TIME_JOIN].table.indptr) <= MOST_SUSPECTS
    bags = {**bags, TIME_JOIN: bags[TIME_JOIN] @ sparse.diags_array(is_telling, dtype=np.float32)}
    return sum(weight * (bags[name] @ clues[name].table) for name, weight in BLEND.items() if name in clues)


def shortlist(clues: Mapping[str, Clue], pseudonym: Integer[np.ndarray, " records"]) -> Integer[np.ndarray, " people"]:
    """The likeliest people for any record or pseudonym. A linker need not index the others."""
    groupings = np.arange(len(pseudonym)), np.unique(pseudonym, return_inverse=True)[1]
    found = []
    for group in groupings:
        bags = {name: _bags(clues[name], group) for name in BLEND if name in clues}
        for rows in ragged.pieces(int(group.max()) + 1, MOST_SUSPECTS // SUSPECTS_OF_GROUP):
            blend = _blend(clues, {name: bag[rows] for name, bag in bags.items()})
            found.append(best_columns(blend, SUSPECTS_OF_GROUP).ravel())
    return np.unique(np.concatenate(found))


def _suspects(clues: Mapping[str, Clue], bags: Mapping[str, sparse.csr_array], is_known: np.ndarray) -> np.ndarray:
    if len(is_known) <= MOST_SUSPECTS:
        return np.flatnonzero(is_known)
    blend = _blend(clues, bags)
    best = np.unique(best_columns(blend, MOST_SUSPECTS // blend.shape[0]))
    return best[ragged.take_or(is_known, best, missing=False)]


def _piece(
    clues: Mapping[str, Clue], bags: Mapping[str, sparse.csr_array], log_trips: np.ndarray, size: int, damps: bool
) -> Lineup:
    suspects = _suspects(clues, bags, np.isfinite(log_trips))
    sums = {}
    damped = []
    for name, bag in bags.items():
        keys, column = np.unique(bag.indices, return_inverse=True)
        table = clues[name].table[keys][:, suspects].toarray()
        counts = sparse.csr_array((bag.data, column, bag.indptr), (bag.shape[0], len(keys)))
        sums[name] = counts @ table
        if damps:
            damped.append(counts.log1p() @ table)

    blend = sum(weight * sums[name] for name, weight in BLEND.items() if name in sums)
    best = np.argpartition(-blend, min(size, len(suspects)) - 1)[:, :size]
    favourites = np.stack([sums[name].argmax(1) for name in PLAIN if name in sums], 1)
    column = without_repeats(np.hstack([np.pad(best, ((0, 0), (0, size - best.shape[1])), "edge"), favourites]))
    chosen = {name: np.take_along_axis(values, column, 1) for name, values in sums.items()}

    points = bags[CELLS].sum(1)[:, None]
    evidence = [*chosen.values(), *(np.take_along_axis(values, column, 1) for values in damped)]
    prior = log_trips[suspects[column]]
    features = [each / scale for each in evidence for scale in (np.sqrt(points), points)]
    features += [prior, prior * np.sqrt(points)]
    plain = {name: chosen[name] for name in PLAIN if name in chosen}
    return Lineup(ragged.take_or(suspects, column, missing=-1), np.stack(features, -1, dtype=np.float32), plain)


def lineup(
    clues: Mapping[str, Clue],
    group: Integer[np.ndarray, " records"],
    known_trips: Integer[np.ndarray, " people"],
    size: int,
    damps: bool,
) -> Lineup:
    """For groups 0, 1, ..., so many people by the blend, and the favourite of each plain method.

    `damps` adds evidence in which a group's repeats count for less, as visits to one place are not independent.
    """
    bags = {name: _bags(clue, group) for name, clue in clues.items()}
    log_trips = np.log(known_trips, where=known_trips > 0, out=np.full(len(known_trips), -np.inf))
    records = np.bincount(group)
    least_share = SUSPECTS_OF_GROUP if len(known_trips) > MOST_SUSPECTS else 1
    pieces = ragged.pieces_of_size(np.maximum(records, least_share), RECORDS_AT_ONCE)
    return Lineup.join(
        [_piece(clues, {name: bag[rows] for name, bag in bags.items()}, log_trips, size, damps) for rows in pieces]
    )
