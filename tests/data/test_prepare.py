import errno
import functools
import http.server
import json
import stat
import tempfile
import threading
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pytest
from helpers import as_points, dataset_in, pieces_of, prepared, stored
from hypothesis import given, settings
from hypothesis import strategies as st

import tulse_jax
from tulse_jax import InputError
from tulse_jax.core import piles, storage
from tulse_jax.data import published, shards
from tulse_jax.data.reader import text
from tulse_jax.data.settings import CitySettings
from tulse_jax.data.simulate import simulated_table


@settings(max_examples=6)
@given(st.integers(0, 2**32), st.integers(1, 4), st.integers(200, 5000), st.sampled_from(["balanced", "temporal"]))
def test_order_files_chunks_and_memory_do_not_change_the_shards(city, seed, files, chunk_bytes, split):
    def shard_by_shard(source, **options):
        with tempfile.TemporaryDirectory() as workdir:
            manifest, dataset = (tulse_jax.prepare(source, workdir, split=split, **options), dataset_in(workdir))
            assert len(dataset.shards("train")) > 1
            return manifest | {"fingerprint": None}, [dataset.table("train", n) for n in dataset.shards("train")]

    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        patch.setattr(shards, "SHARD_TRAJECTORIES", 70)
        expected = shard_by_shard(city)
        for number, rows in enumerate(np.array_split(np.random.default_rng(seed).permutation(len(city)), files)):
            pa.csv.write_csv(city.take(rows), f"{folder}/{number}.csv")
        patch.setattr(text, "BLOCK_BYTES", chunk_bytes)
        patch.setattr(piles, "PIECE_POINTS_PER_MB", 0.2)
        assert shard_by_shard(folder, memory_limit_mb=600 + seed % 900) == expected


def by_user(table):
    users = {}
    for row in table.to_pylist():
        users.setdefault(row["user"], []).append(row)
    return users.values()


def test_the_balanced_split(city):
    found = prepared(city, test_per_user=12)[1]
    for rows in by_user(found):
        parts = Counter(row["part"] for row in rows)
        assert (parts["test"], parts["validation"]) == (12, min(4, (len(rows) - 12) // 5))
    assert prepared(city, test_per_user=12, split_seed=1)[1]["part"] != found["part"]


def test_the_chronological_split_holds_out_each_users_last(city):
    for rows in by_user(prepared(city, split="chronological")[1]):
        parts = [row["part"] for row in sorted(rows, key=lambda row: row["time_us"])]
        assert parts == ["train"] * (len(rows) - 6) + ["validation"] * 4 + ["test"] * 2


@pytest.mark.parametrize("date", [None, "2024-09-01"])
def test_in_the_temporal_split_the_attacker_knows_only_the_past(city, date):
    manifest, found = prepared(city, split="temporal", split_date=date)
    times = {
        part: pc.list_flatten(found.filter(pc.field("part") == part)["time_us"]).to_numpy()
        for part in ("train", "validation", "test")
    }
    cut = np.datetime64(manifest["test_from"][:-1], "us").astype(int)
    assert times["train"].max() < times["validation"].max() < cut <= times["test"].min()
    assert manifest["test_from"].startswith(date or "2024-10")


def test_the_given_split_filters_nobody(city):
    labelled = city.append_column("split", pc.if_else(pc.greater(pc.month(city["time"]), 10), "TEST", "train"))
    manifest, found = prepared(labelled, split="given", preset={"min_trajectories": 1000})
    assert manifest["users"] == 12
    tested = as_points(found.filter(pc.field("part") == "test"))
    assert len(tested) == len(labelled.filter(pc.field("split") == "TEST"))


def test_the_counts_add_up_under_filters(city):
    manifest, found = prepared(city, bounding_box="-30.01,44,-29,46", min_points=60, min_trajectories=31)
    assert set(manifest["dropped"]) >= {"outside the bounding box", "user under --min_points"}
    assert manifest["rows_read"] == len(city) == manifest["points"] + sum(manifest["dropped"].values())
    assert manifest["points"] == len(as_points(found))
    assert manifest["trajectories"] == len(found)
    assert manifest["users"] == len(pc.unique(found["user"])) < 12


@pytest.mark.parametrize("strict", ["min_points", "min_trajectories", "test_per_user", "bounding_box"])
def test_a_filter_that_leaves_nothing_names_a_value_that_works(city, strict):
    with pytest.raises(InputError, match=f"--{strict}=") as refusal:
        prepared(city, **{strict: "1,1,2,2" if strict == "bounding_box" else 500})
    value = str(refusal.value).split(f"--{strict}=")[1].split()[0].rstrip(".")
    assert prepared(city, **{strict: value if strict == "bounding_box" else int(value)})[0]["users"] >= 2


def test_a_box_may_cross_the_antimeridian(city):
    moved = city.set_column(3, "longitude", [(city["longitude"].to_numpy() + 390) % 360 - 180])
    manifest, _ = prepared(moved, bounding_box="179,44,-179,46")
    assert "outside the bounding box" not in manifest["dropped"]
    assert abs(manifest["center"][1]) > 179.9


@pytest.mark.parametrize("split_seed", range(3))
def test_a_copied_track_is_never_on_both_sides(split_seed):
    gps = simulated_table(CitySettings(users=3, points_per_user=1500, sampling="gps"))
    partial = gps[:1500].take(np.arange(0, 1500, 2)).set_column(0, "user", pa.repeat("copier", 750))
    manifest, found = prepared(pa.concat_tables([gps, partial]), split_seed=split_seed)
    assert manifest["copies"]["users_sharing_tracks"] == 2
    sides = {}
    for row in found.filter(pc.field("part") != "spare").to_pylist():
        for point in zip(row["time_us"], row["latitude"], strict=True):
            assert sides.setdefault(point, row["part"]) == row["part"]
    assert manifest["parts"]["test"]["trajectories"] == 8
    assert manifest["parts"]["spare"]["trajectories"] > 0


def test_a_user_past_the_limit_is_refused_and_one_at_it_is_not(city):
    with pieces_of(8), pytest.raises(InputError, match=r"'simulated-000000' has over 80 points.*--memory_limit_mb"):
        prepared(city)
    with pieces_of(9):
        assert prepared(city)[0]["users"] == 12


def test_other_data_or_settings_never_reuse_the_shards(city, tmp_path):
    manifest = tulse_jax.prepare(city, tmp_path)
    assert tulse_jax.prepare(city, tmp_path, memory_limit_mb=900) == manifest
    with pytest.raises(InputError, match="another input"):
        tulse_jax.prepare(city[1:], tmp_path)
    with pytest.raises(InputError, match=r"--cell_meters=200\.0, not 50"):
        tulse_jax.prepare(city, tmp_path, cell_meters=50)
    (tmp_path / "data/manifest.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(InputError, match="format version 99"):
        tulse_jax.prepare(city, tmp_path)


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
@pytest.mark.parametrize("files_written", range(5))
def test_a_failure_leaves_nothing_that_looks_finished(city, tmp_path, monkeypatch, failure, files_written):
    publish, calls = storage.publish, iter(range(files_written))

    def failing(*paths):
        if next(calls, None) is None:
            raise failure
        publish(*paths)

    with monkeypatch.context() as patch, pytest.raises(type(failure)):
        patch.setattr(storage, "publish", failing)
        tulse_jax.prepare(city, tmp_path, test_per_user=7)
    assert not (tmp_path / "data/manifest.json").exists()
    tulse_jax.prepare(city, tmp_path, test_per_user=2)
    assert stored(tmp_path) == prepared(city)[1]


def test_the_work_folder_is_private_and_a_damaged_shard_is_named(city, tmp_path):
    workdir = tmp_path / "work"
    tulse_jax.prepare(city, workdir)
    assert not any(path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO) for path in [workdir, *workdir.rglob("*")])
    shard = workdir / "data/train-00000.parquet"
    shard.write_bytes(shard.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"train-00000\.parquet is damaged"):
        stored(workdir)


@pytest.mark.parametrize("sampling", ["checkins", "gps"])
def test_the_city_is_seeded_and_of_the_size_asked(sampling):
    first, again, other = (simulated_table(CitySettings(5, 300, 30, sampling, seed)) for seed in (0, 0, 1))
    assert first == again != other
    assert len(first) == 1500
    assert (np.median(np.diff(first["time"].cast(pa.int64()))) == 5e6) == (sampling == "gps")


def test_a_download_happens_once_and_is_checked(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "a.txt").write_text("abc")
    sha256 = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/a.txt"
        assert published.fetch(published.Published("a.txt", url, sha256), tmp_path / "cache").read_text() == "abc"
        with pytest.raises(InputError, match="wrong checksum"):
            published.fetch(published.Published("b.txt", url, "0" * 64), tmp_path / "cache")
        server.shutdown()
    assert published.fetch(published.Published("a.txt", url, sha256), tmp_path / "cache").read_text() == "abc"
    with pytest.raises(InputError, match=f"Get c.txt from {url}, and pass its path as --input"):
        published.fetch(published.Published("c.txt", url), tmp_path / "cache")
