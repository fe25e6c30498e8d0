import contextlib
import io
import json
import subprocess
import sys
import tempfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import shapely

import tulse_jax
from tulse_jax.api import methods
from tulse_jax.api.train import context_of
from tulse_jax.core import piles, storage
from tulse_jax.data import grid
from tulse_jax.data.parts import OnDisk
from tulse_jax.data.settings import ReadSettings
from tulse_jax.data.shards import Dataset
from tulse_jax.training.trainer import Trainer

CITY = {"users": 12, "points_per_user": 90}
TINY = {"units": 8, "heads": 2, "epochs": 3, "batch_size": 20, "learning_rate": 0.01, "test_per_user": 5}
PARTS = ("train", "validation", "test", "spare")


def dataset_in(workdir):
    return Dataset(storage.locate(workdir) / "data")


def stored(workdir, parts=PARTS):
    """Every stored trajectory, with the part that it is in."""
    dataset = dataset_in(workdir)
    tables = [(part, dataset.table(part, shard)) for part in parts for shard in dataset.shards(part)]
    return pa.concat_tables(t.append_column("part", pa.repeat(part, len(t))) for part, t in tables).sort_by("id")


def prepared(source, preset=None, **settings):
    """The manifest and the stored trajectories."""
    with tempfile.TemporaryDirectory() as workdir:
        return tulse_jax.prepare(source, workdir, preset=preset or {"test_per_user": 2}, **settings), stored(workdir)


def as_points(trajectories):
    """Stored trajectories as an input table again."""
    row = pa.compute.list_parent_indices(trajectories["time_us"])
    return pa.table(
        {
            "user": trajectories["user"].take(row),
            "trajectory": trajectories["id"].take(row),
            "time": pa.compute.list_flatten(trajectories["time_us"]).cast(pa.timestamp("us", "UTC")),
            **{name: pa.compute.list_flatten(trajectories[name]) for name in ("latitude", "longitude")},
        }
    )


@contextlib.contextmanager
def pieces_of(points):
    """As under a memory limit that is far below the least allowed."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(piles, "PIECE_POINTS_PER_MB", points / ReadSettings().memory_limit_mb)
        yield


def linking_data(workdir):
    """What a linker's `fit` takes."""
    dataset = dataset_in(workdir)
    return OnDisk(dataset, "train"), OnDisk(dataset, "validation"), context_of(dataset, Trainer())


def task_of(workdir, model="tulse", **settings):
    """Of a tiny sequence network, and that network before it is trained."""
    linker = methods.method_class(model).pick(TINY | settings)
    train, validation, context = linking_data(workdir)
    untrained = linker.untrained(train, context)
    return linker.task(untrained, train, validation), untrained


def flags(**values):
    return [f"--{name}={value}" for name, value in values.items()]


def start(module, *arguments, **options):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def finish(process, status=0):
    output = process.communicate(timeout=600)[0]
    assert process.returncode == status, output
    return output


def weights_in(workdir):
    with np.load(f"{workdir}/model.npz") as arrays:
        return np.concatenate([arrays[name].ravel() for name in sorted(arrays) if name.startswith("params/")])


def refusal(module, arguments):
    """The one line that a command prints as it exits with status 2."""
    with contextlib.redirect_stderr(io.StringIO()) as printed, pytest.raises(SystemExit) as stop:
        module.main(arguments.split())
    assert stop.value.code == 2
    [line] = printed.getvalue().splitlines()
    return line


def coarsened(points, unit, meters):
    """With times rounded down to a unit such as "day", and positions at the centres of cells."""
    cell = grid.cell_index(points["latitude"].to_numpy(), points["longitude"].to_numpy(), meters)
    latitude, longitude = grid.cell_center(cell, meters)
    coarse = {
        "time": pa.compute.floor_temporal(points["time"], unit=unit),
        "latitude": latitude,
        "longitude": longitude,
    }
    return pa.table({name: points[name] for name in points.column_names} | coarse)


def commutes(people, trips_each=12, seed=0, spread_degrees=0.03):
    """Trips among each person's three places, which lie round the centre of one town."""
    random = np.random.default_rng(seed)
    places = random.normal([45, 9], spread_degrees, (people, 3, 2)).round(5)
    person = np.repeat(np.arange(people), trips_each)
    start = random.integers(3, size=len(person))
    end = (start + random.integers(1, 3, len(person))) % 3
    time = pd.Timestamp("2024-03-04", tz="UTC") + pd.to_timedelta(random.integers(28 * 86400, size=len(person)), "s")
    ends = np.column_stack([places[person, start], places[person, end]])
    return pd.DataFrame(ends, columns=["start_lat", "start_lon", "end_lat", "end_lon"]).assign(
        user=np.char.add("p", person.astype(str)),
        start_time=time,
        end_time=time + pd.Timedelta(minutes=20),
        purpose=random.choice(["work", "=leisure"], len(person)),
    )


def quadrants(path):
    """Four named polygons that meet at the centre of that town."""
    corners = {"NE": (9, 45), "NW": (8, 45), "SE": (9, 44), "SW": (8, 44)}
    features = [
        {"type": "Feature", "properties": {"name": name}, "geometry": shapely.box(x, y, x + 1, y + 1).__geo_interface__}
        for name, (x, y) in corners.items()
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path
