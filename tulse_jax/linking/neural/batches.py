"""An epoch of training sequences, in batches of a few shapes. Shards are read one at a time."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from tulse_jax.core import ragged
from tulse_jax.data.parts import Shards
from tulse_jax.data.shards import Host, host_rows
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.linking.neural.sequences import Sequences
from tulse_jax.linking.settings import SequenceSettings
from tulse_jax.training import buckets, hosts
from tulse_jax.training.task import Batch


class Examples:
    """The sequences that a network trains on. A subclass may vary them from epoch to epoch."""

    def __init__(self, shards: Shards, as_sequences: Callable[[Trajectories], Sequences]) -> None:
        self.shards = shards
        self.as_sequences = as_sequences
        # Most data sets have one shard, which is then read once.
        self._read = functools.lru_cache(maxsize=1)(lambda shard, host: as_sequences(shards.read(shard, host)))

    def sequences(self, shard: int, host: Host, epoch: int) -> Sequences:
        return self._read(shard, host)

    def lengths(self, shard: int, epoch: int) -> np.ndarray:
        """Of all hosts' sequences."""
        return self.shards.lengths(shard)

    def longest(self) -> int:
        """In any epoch."""
        return max(int(self.shards.lengths(shard).max()) for shard in range(len(self.shards)))


def training_batch(sequences: Sequences, rows: np.ndarray, steps: int, seeds: np.ndarray, batch_size: int) -> Batch:
    # Over the full size, so that a trajectory weighs the same in a small batch as in a full one.
    weight = np.full(len(rows), 1 / batch_size, np.float32)
    return sequences.batch(rows, steps) | {"weight": weight, "seed": seeds.astype(np.uint32)}


class Batches:
    def __init__(self, examples: Examples, settings: SequenceSettings, max_shapes: int) -> None:
        self._examples = examples
        self._settings = settings
        self._by_length = settings.batching == "by_length"
        self._host = hosts.this_host()
        shards = range(len(examples.shards))
        longest = examples.longest()
        histogram = np.sum([np.bincount(examples.lengths(shard, 0), minlength=longest + 1) for shard in shards], 0)
        histogram[longest] = max(histogram[longest], 1)
        choose = buckets.choose_shapes if self._by_length else buckets.shuffled_shapes
        self._shapes = choose(histogram, settings.batch_size, max_shapes)
        self.steps_per_epoch = sum(len(self._plan(shard, 0, np.random.default_rng(0))) for shard in shards)

    def _plan(self, shard: int, epoch: int, random: np.random.Generator) -> list[tuple[int, np.ndarray]]:
        """Every host plans for all, from the lengths alone, and so takes the same steps in the same shapes."""
        lengths = self._examples.lengths(shard, epoch)
        own, count = self._host
        by_host = [lengths[host_rows(len(lengths), (number, count))] for number in range(count)]
        return [(shape, rows[own]) for shape, rows in buckets.plan(by_host, self._shapes, random, self._by_length)]

    def in_each_shape(self, sample: Sequences) -> list[Batch]:
        """Filled with the first of these sequences."""
        batches = []
        for shape in self._shapes:
            zeros = np.zeros(buckets.rows_per_host(shape, self._host[1]), np.int64)
            batches.append(training_batch(sample, zeros, shape.steps, zeros, self._settings.batch_size))
        return batches

    def of_epoch(self, epoch: int) -> Iterator[tuple[int, Batch]]:
        settings = self._settings
        random = np.random.default_rng([settings.seed, epoch])
        for shard in random.permutation(len(self._examples.shards)).tolist():
            planned = self._plan(shard, epoch, random)
            sequences = self._examples.sequences(shard, self._host, epoch)
            for step in random.permutation(len(planned)):
                shape, rows = planned[step]
                seeds = ragged.mix(settings.seed, epoch, shard, self._host[0], rows)
                yield shape, training_batch(sequences, rows, self._shapes[shape].steps, seeds, settings.batch_size)
