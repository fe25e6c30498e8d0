"""How time and memory grow with the data. All of it is simulated, but for GeoLife."""

import dataclasses
import json
import shutil
import tempfile
import time
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet as pq

import tulse_jax
from benchmarks.measure import measure
from launch import command
from tulse_jax.api.options import Options
from tulse_jax.core.errors import InputError
from tulse_jax.core.settings import Settings, setting
from tulse_jax.privacy.protecting.chain import Chain

POINTS_PER_USER = 1000
CHAINS = (
    "noise",
    "trim,cap:trips=200,times,rare_places",
    "ends,cells:meters=2000,no_dates,min_people",
    "visits:meters=500:hours=24:min_people=2",
    "flows:meters=2000:epsilon=1",
    "dummies:k=1",
)
"""Every step is in one."""


@dataclasses.dataclass(frozen=True)
class Scale(Settings):
    cases: str = setting(
        "prepare,protect,streaming,many_users,evidence", "With commas between; also geolife and audit."
    )
    geolife: str | None = setting(None, "GeoLife's folder, for that case.")
    millions: int = setting(100, "Points to prepare and protect, in millions. A tenth is prepared too.", least=1)
    chains: str = setting(" ".join(CHAINS), "Values of --mechanism to protect with, with spaces between.")


def say(what: str, measured: tuple[float, float], more: str = "") -> None:
    print(f"{what}: {measured[0]:.1f} s, {measured[1]:.0f} MB{more}", flush=True)


def check_ins(scratch: Path, points: int) -> Path:
    city = scratch / f"{points}.parquet"
    measure("launch.simulate", output=city, users=points // POINTS_PER_USER, points_per_user=POINTS_PER_USER)
    return city


def from_python(function: str, *arguments: object, **keywords: object) -> tuple[float, float]:
    call = f"tulse_jax.{function}(*{list(map(str, arguments))}, **{ {k: str(v) for k, v in keywords.items()} })"
    return measure("timeit", "--number=1", "--repeat=1", "--setup=import tulse_jax; gc.enable()", call)


def prepare(scratch: Path, settings: Scale) -> None:
    cities = {points: check_ins(scratch, points) for points in (settings.millions * 10**5, settings.millions * 10**6)}
    workdir = scratch / "work"
    ways = {
        "command": lambda city: measure("launch.prepare", input=city, workdir=workdir),
        "Python": lambda city: from_python("prepare", city, workdir),
    }
    for way, run in ways.items():
        seconds = []
        for points, city in cities.items():
            measured = run(city)
            shutil.rmtree(workdir)
            seconds.append(measured[0])
            ratio = f"; {seconds[1] / seconds[0]:.1f} times as long" if len(seconds) > 1 else ""
            say(f"Prepare {points:,} check-ins, by {way}", measured, ratio)


def protect(scratch: Path, settings: Scale) -> None:
    """With a key, where there is one. The first chain also runs from Python."""
    city = check_ins(scratch, settings.millions * 10**6)
    for number, chain in enumerate(settings.chains.split()):
        files = {"output": scratch / "release.parquet"}
        if not Chain.parsed(chain).counting:
            files["key"] = scratch / "key.parquet"
        for way in ("command", "Python") if number == 0 else ("command",):
            if way == "command":
                measured = measure("launch.protect", input=city, mechanism=chain, **files)
            else:
                measured = from_python("protect", city, chain, **files)
            rows = pq.read_metadata(files["output"]).num_rows
            say(f"Protect {settings.millions} million check-ins with {chain}, by {way}", measured, f"; {rows:,} rows")
            for path in files.values():
                path.unlink()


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


def many_users(scratch: Path, _: Scale) -> None:
    """A narrow network, since its weights grow with the users."""
    for users in (10_000, 50_000):
        workdir = scratch / f"users{users}"
        measure(
            "launch.prepare", dataset="simulated", users=users, points_per_user=20, test_per_user=1, workdir=workdir
        )
        measured = measure("launch.train", workdir=workdir, units=16, batch_size=512, epochs=1)
        rows, features = tulse_jax.load(workdir).fitted.encoding.table.shape
        say(
            f"TULSE for an epoch on {users:,} users",
            measured,
            f"; a dense table has {4 * rows * features / 1e6:,.0f} MB",
        )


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


def audit(scratch: Path, _: Scale) -> None:
    city = scratch / "city.parquet"
    measure("launch.simulate", output=city, users=100_000, points_per_user=100)
    say("Audit 100,000 people", measure("launch.audit", input=city, workdir=scratch / "audit"))


def job(options: Options) -> None:
    settings = options.pick(Scale)
    cases = {each.__name__: each for each in (prepare, protect, geolife, streaming, many_users, evidence, audit)}
    for case in settings.cases.split(","):
        with tempfile.TemporaryDirectory() as scratch:
            cases[case](Path(scratch), settings)


if __name__ == "__main__":
    command.Command(__doc__, (Scale,)).run(job)
