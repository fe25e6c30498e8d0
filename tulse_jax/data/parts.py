"""What a linker learns from: labelled, thinned trajectories that come a shard at a time, from disk or from memory."""

import abc
import dataclasses
from collections.abc import Iterator

import numpy as np
from jaxtyping import Integer

from tulse_jax.data.shards import ONLY_HOST, Dataset, Host, host_rows
from tulse_jax.data.trajectories import Trajectories


class Shards(abc.ABC):
    """Iterate over it to stream the shards, or `load` them all at once."""

    @abc.abstractmethod
    def __len__(self) -> int:
        """The number of shards."""

    @abc.abstractmethod
    def read(self, shard: int, host: Host = ONLY_HOST) -> Trajectories:
        """One host's share of a shard, in order of user."""

    def lengths(self, shard: int) -> Integer[np.ndarray, " trajectories"]:
        return self.read(shard).lengths

    def __iter__(self) -> Iterator[Trajectories]:
        return map(self.read, range(len(self)))

    def load(self) -> Trajectories:
        return Trajectories.join(list(self))


@dataclasses.dataclass(frozen=True)
class OnDisk(Shards):
    dataset: Dataset
    part: str

    def __len__(self) -> int:
        return len(self.dataset.shards(self.part))

    def read(self, shard: int, host: Host = ONLY_HOST) -> Trajectories:
        return self.dataset.trajectories(self.part, shard, host).thinned()

    def lengths(self, shard: int) -> Integer[np.ndarray, " trajectories"]:
        return self.dataset.lengths(self.part, shard)


class InMemory(Shards):
    """One shard, or none."""

    def __init__(self, trajectories: Trajectories | None = None) -> None:
        given = Trajectories.join([]) if trajectories is None else trajectories.thinned()
        self._trajectories = given.take(np.argsort(given.user, kind="stable"))

    def __len__(self) -> int:
        return min(1, len(self._trajectories))

    def read(self, shard: int, host: Host = ONLY_HOST) -> Trajectories:
        rows = np.arange(len(self._trajectories))
        return self._trajectories.take(rows[host_rows(len(rows), host)])
