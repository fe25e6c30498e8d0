import os

import pytest
import shapes

CHECKED = ["layers", "linking", "dummies", "privacy", "data.trajectories", "data.parts", "data.holdout", "data.grid"]
shapes.check_in([f"tulse_jax.{name}" for name in CHECKED])

from helpers import CITY, TINY
from hypothesis import settings
from loopback import keep_to_loopback

import tulse_jax
from tulse_jax.core import lease, storage
from tulse_jax.data.settings import CitySettings
from tulse_jax.data.simulate import simulated_table

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """One compilation cache for all workers and their subprocesses, and not the user's own."""
    folder = tmp_path_factory.getbasetemp()
    os.environ["XDG_CACHE_HOME"] = str(folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder)


@pytest.fixture(scope="session")
def city():
    return simulated_table(CitySettings(**CITY))


@pytest.fixture(scope="session")
def tulse(city):
    return tulse_jax.fit(city, "tulse", **TINY)


@pytest.fixture
def emulator(monkeypatch):
    """This process and those that it starts reach it without credentials. Here, no failed request is repeated."""
    from emulator import Emulator

    keep_to_loopback(monkeypatch.setattr)
    with Emulator().running() as running:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", running.address)
        monkeypatch.setenv("GCSFS_NO_TELEMETRY", "1")
        monkeypatch.setattr("gcsfs.retry.is_retriable", lambda _: False)
        monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 0.1)
        yield running


@pytest.fixture
def bucket(emulator):
    return storage.locate("gs://bucket")
