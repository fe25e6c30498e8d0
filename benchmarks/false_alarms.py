"""How often a trained detector flags its real test tracks when they are recorded or saved in other ways."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

import tulse_jax
from launch import command
from tulse_jax.api.options import Options
from tulse_jax.api.run import Run
from tulse_jax.core import ragged, storage
from tulse_jax.core.settings import Settings, setting
from tulse_jax.data import grid
from tulse_jax.data.clock import SECOND_US
from tulse_jax.data.shards import Dataset
from tulse_jax.data.trajectories import Trajectories
from tulse_jax.dummies.settings import listed

TRAJECTORIES_OF_USER = 20
"""At most, since a few users record most of them."""


@dataclasses.dataclass(frozen=True)
class Detectors(Settings):
    workdirs: str | None = setting(None, "The work folders of trained detectors, with commas between.")


def of_test_users(workdir: str) -> Trajectories:
    dataset = Dataset(Run(storage.locate(workdir)).data)
    real = Trajectories.join([dataset.trajectories("test", shard) for shard in dataset.shards("test")])
    return real.take(ragged.rank_within(real.user, ragged.mix(real.start_us)) < TRAJECTORIES_OF_USER)


def versions(real: Trajectories) -> Iterator[tuple[str, Trajectories]]:
    degrees = np.column_stack([real.latitude, real.longitude])
    seconds = (real.time_us - real.start_us[real.trajectory_index]) // SECOND_US
    noise = np.random.default_rng(0).normal(size=degrees.shape)
    yield "as recorded", real
    yield "a point every 10 s", real.only_points(seconds % 10 == 0)
    for decimals in (4, 3):
        yield f"rounded to {decimals} decimals", real.at(degrees.round(decimals))
    yield "moved 500 m east", real.at(grid.at_meters(np.array([500.0, 0.0]), degrees))
    for meters in (1, 5):
        yield f"with {meters} m of noise", real.at(grid.at_meters(meters * noise, degrees))


def job(options: Options) -> None:
    detectors, _ = command.take(options, Detectors, "workdirs")
    verdicts: dict[str, list[bool]] = {}
    for workdir in listed(str(detectors.workdirs)):
        model = tulse_jax.load(workdir)
        for name, tracks in versions(of_test_users(workdir)):
            points = {
                "trajectory": tracks.trajectory_index,
                "time": tracks.time_us.astype("datetime64[us]"),
                "latitude": tracks.latitude,
                "longitude": tracks.longitude,
            }
            is_dummy = model.detect(pa.table(points), quiet=True)["is_dummy"]
            verdicts.setdefault(name, []).extend(is_dummy.drop_null().to_pylist())
    for name, flagged in verdicts.items():
        print(f"{name}: {np.mean(flagged):.1%} of {len(flagged):,} scored trajectories")


if __name__ == "__main__":
    command.Command(__doc__, (Detectors,)).run(job)
