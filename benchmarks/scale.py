"""How time and memory grow with the data. All of it is simulated, but for GeoLife."""

import dataclasses
import json
import tempfile
import time
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.measure import measure
from launch import command
from tulse_jax.api.options import Options
from tulse_jax.core.errors import InputError
from tulse_jax.core.settings import Settings, setting


@dataclasses.dataclass(frozen=True)
class Scale(Settings):
    cases: str = setting("prepare,streaming,evidence", "What to measure, with commas between; also geolife.")
    geolife: str | None = setting(None, "GeoLife's folder, for that case.")


def say(what: str, measured: tuple[float, float], more: str = "") -> None:
    print(f"{what}: {measured[0]:.1f} s, {measured[1]:.0f} MB{more}", flush=True)


def prepare(scratch: Path, _: Scale) -> None:
    for users in (10_000, 100_000):
        measure("launch.simulate", output=scratch / "city.parquet", users=users, points_per_user=1000)
        say(
            f"Prepare {users // 1000} million check-ins",
            measure("launch.prepare", input=scratch / "city.parquet", workdir=scratch / str(users)),
        )


def geolife(scratch: Path, settings: Scale) -> None:
    if not settings.geolife:
        raise InputError("That case needs --geolife.")
    started = time.perf_counter()
    for path in Path(str(settings.geolife)).rglob("*.plt"):
        pyarrow.csv.read_csv(path, pyarrow.csv.ReadOptions(skip_rows=6, autogenerate_column_names=True))
    parsing_seconds = time.perf_counter() - started
    measured = measure("launch.prepare", input=settings.geolife, workdir=scratch / "geolife")
    say(
        "Prepare GeoLife",
        measured,
        f"; {measured[0] / parsing_seconds:.1f} times the {parsing_seconds:.1f} s of parsing alone",
    )


def streaming(scratch: Path, _: Scale) -> None:
    """A small network, so that the data's share of the memory shows."""
    for points in (4000, 40_000):
        workdir = scratch / f"stream{points}"
        measure("launch.prepare", dataset="simulated", users=100, points_per_user=points, days=20_000, workdir=workdir)
        trajectories = json.loads((workdir / "data/manifest.json").read_text())["trajectories"]
        say(f"One epoch on {trajectories:,} trajectories", measure("launch.train", workdir=workdir, units=8, epochs=1))


def evidence(scratch: Path, _: Scale) -> None:
    city = scratch / "city.parquet"
    workdir = scratch / "evidence"
    measure("launch.simulate", output=city, users=100_000, points_per_user=100)
    measured = measure("launch.train", input=city, workdir=workdir, model="evidence")
    test = json.loads((workdir / "metrics.json").read_text())["test"]
    say(
        "Train and score 100,000 users",
        measured,
        f"; { ({k: test[k] for k in ('trajectories', 'acc@1', 'candidate_recall', 'calibration_error')}) }",
    )
    with pq.ParquetFile(city) as file:
        pq.write_table(file.read_row_groups(range(4)), scratch / "queries.parquet")
    measured = measure(
        "launch.link", workdir=workdir, input=scratch / "queries.parquet", output=scratch / "links.parquet", top_k=1
    )
    linked = pq.read_metadata(scratch / "links.parquet").num_rows
    say(f"Link {linked:,} trajectories", measured, f"; {linked / measured[0]:,.0f} a second, indexing included")


def job(options: Options) -> None:
    settings = options.pick(Scale)
    for case in settings.cases.split(","):
        with tempfile.TemporaryDirectory() as scratch:
            {each.__name__: each for each in (prepare, geolife, streaming, evidence)}[case](Path(scratch), settings)


if __name__ == "__main__":
    command.Command(__doc__, (Scale,)).run(job)
