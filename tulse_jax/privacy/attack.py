"""The attacker: the evidence linker, trained on what it knows and pointed at what is held out."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from etils import epath

from tulse_jax.core import ragged, storage
from tulse_jax.core.console import silenced
from tulse_jax.data import clock, grid
from tulse_jax.data.segment import thin
from tulse_jax.data.settings import DataSettings, ReadSettings
from tulse_jax.data.shards import Dataset
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.linking.evidence.linker import EvidenceLinker
from tulse_jax.linking.evidence.packs import spread_points
from tulse_jax.linking.ranking import true_rank
from tulse_jax.linking.scores import Scores
from tulse_jax.linking.settings import LinkerSettings
from tulse_jax.training.settings import TrainSettings

NOTED_POINTS = 96
TRAINING_POINTS, ADAPTING_POINTS = 120_000, 40_000
CANDIDATES = 32


def noted(trajectories: Trajectories, settings: DataSettings) -> Trajectories:
    """Gridded and thinned afresh, as a protection may have moved the points, with at most NOTED_POINTS each."""
    cell = trajectories.cell
    if not np.isnan(trajectories.latitude[:1]).any():
        cell = grid.cell_index(trajectories.latitude, trajectories.longitude, settings.cell_meters)
    kept = thin(trajectories.time_us, ragged.changes(trajectories.trajectory_index, cell), settings.thinning_base)
    thinned = dataclasses.replace(trajectories, cell=cell, kept=kept).thinned()
    points, lengths = spread_points(thinned.offsets[:-1], thinned.lengths, NOTED_POINTS)
    return thinned.with_points(points, thinned.user, lengths)


def averaged_by_minute(noisy: Trajectories) -> Trajectories:
    """Independent noise on the points of a dense track mostly cancels."""
    starts = ragged.changes(noisy.trajectory_index, noisy.time_us // (60 * clock.SECOND_US))
    origin = ragged.first_of_run(noisy.degrees, starts)
    meters = (
        np.add.reduceat(grid.local_meters(noisy.degrees, origin), np.flatnonzero(starts))
        / ragged.run_lengths(starts)[:, None]
    )
    latitude, longitude = grid.at_meters(meters, origin[starts]).T
    return dataclasses.replace(noisy.only_points(starts), latitude=latitude, longitude=longitude)


class _Circumstances(Dataset):
    """What the linker asks of a data set, when it is handed its trajectories directly."""

    def __init__(self, users: pa.Array, reading: ReadSettings, split: str) -> None:
        self.users, self.read_settings, self.manifest = users, reading, {"split": split}


@dataclasses.dataclass(frozen=True)
class Linked:
    """What an attack achieved. Those that it could not even try count as not linked."""

    user: np.ndarray
    """Of each trip."""
    hit: np.ndarray
    person: np.ndarray
    """Each user once, for all their trips together."""
    person_hit: np.ndarray

    @classmethod
    def join(cls, parts: Sequence["Linked"]) -> "Linked":
        return cls(*(np.concatenate([getattr(part, f.name) for part in parts]) for f in dataclasses.fields(cls)))


@dataclasses.dataclass(frozen=True)
class Attacker:
    users: pa.Array
    reading: ReadSettings
    seed: int
    workdir: epath.Path

    def _linker(self, split: str, arrays: dict[str, np.ndarray]) -> EvidenceLinker:
        circumstances = _Circumstances(self.users, self.reading, split)
        return EvidenceLinker(circumstances, LinkerSettings(), TrainSettings(seed=self.seed), dict(arrays))

    def learn(self, known: Trajectories, split: str) -> EvidenceLinker:
        return self._fit(self._linker(split, {"candidates": np.array(CANDIDATES)}), known, None, TRAINING_POINTS)

    def adapt(self, linker: EvidenceLinker, known: Trajectories, disguised: Trajectories) -> EvidenceLinker:
        """Go on training with known trips that the attacker has protected in the same way."""
        return self._fit(
            self._linker(linker.dataset.manifest["split"], linker.arrays), known, disguised, ADAPTING_POINTS
        )

    def _fit(
        self, linker: EvidenceLinker, known: Trajectories, disguised: Trajectories | None, points: int
    ) -> EvidenceLinker:
        with storage.scratch_folder(self.workdir) as scratch, silenced():
            linker.fit_on(known, Trajectories.join([]), storage.locate(scratch), points, disguised)
        return linker


def scores_of(linker: EvidenceLinker, queries: Trajectories) -> Scores:
    return Scores.join([scores for _, scores in linker.score_in_pieces(queries)])


def link(linker: EvidenceLinker, queries: Trajectories) -> Linked:
    """A query's `user` is the truth. It tells which trips share a pseudonym, and is not shown to the linker."""
    person, shown = np.unique(queries.user), queries.lengths > 0
    hit, person_hit = np.zeros(len(queries), bool), np.zeros(len(person), bool)
    if shown.any():
        scores, true = scores_of(linker, queries.take(shown)), queries.user[shown]
        hit[shown] = true_rank(scores, true) == 1
        for some in np.array_split(np.unique(true), -(-len(true) // 20_000)):
            if (rows := np.isin(true, some)).any():
                pooled = scores.take(rows).pooled(np.searchsorted(some, true[rows]), linker.users)
                person_hit[np.searchsorted(person, some)] = true_rank(pooled, some) == 1
    return Linked(queries.user, hit, person, person_hit)
