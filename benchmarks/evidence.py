"""The evidence linker on users, cities and years that its training never saw."""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import tulse_jax
from launch import command
from tulse_jax.api.model import Model
from tulse_jax.api.options import Options
from tulse_jax.core import storage
from tulse_jax.core.console import silenced
from tulse_jax.core.rates import auroc
from tulse_jax.core.settings import Settings, setting
from tulse_jax.data.shards import Dataset
from tulse_jax.linking.metrics import calibration_error
from tulse_jax.linking.outside import points_of

POOLED_TRAJECTORIES = (2, 4, 12)


@dataclasses.dataclass(frozen=True)
class Folders(Settings):
    home: str | None = setting(None, "A work folder with a balanced split and a trained evidence linker.")
    abroad: str | None = setting(None, "A work folder of another city.")
    later: str | None = setting(None, "A work folder with a temporal split.")


def sides(workdir: str) -> tuple[pa.Table, pa.Table]:
    """The known points and the test points."""
    points = pa.concat_tables(points_of(Dataset(storage.locate(workdir) / "data"))).drop_columns(["cell", "kept"])
    is_test = pc.equal(points["split"], "test")
    return points.filter(pc.invert(is_test)).drop_columns("split"), points.filter(is_test).drop_columns("split")


def accuracy(links: pa.Table) -> str:
    return f"ACC@1 {100 * pc.mean(pc.equal(links['pseudonym'], links['user'])).as_py():.1f} on {len(links):,}"


def pooled(model: Model, test: pa.Table, known: pa.Table, size: int) -> str:
    """With a new pseudonym after every so many of a user's test trajectories."""
    points = test.to_pandas()
    number = points.groupby("user")["trajectory"].rank("dense").astype(int) - 1
    pseudonym = points["user"] + "/" + (number // size).astype(str)
    links = model.link(points.assign(user=pseudonym), known, top_k=1, pool=True).to_pandas()
    is_right = (links["pseudonym"].str.rpartition("/")[0] == links["user"]).to_numpy(bool)
    error = calibration_error(links["probability"].fillna(0).to_numpy(), is_right)
    return f"{size} trajectories pooled: ACC@1 {100 * is_right.mean():.1f}, calibration error {error:.3f}"


@silenced()
def job(options: Options) -> None:
    folders, _ = command.take(options, Folders, "home", "abroad", "later")
    home = tulse_jax.load(str(folders.home))
    known, test = sides(str(folders.home))
    users = np.random.default_rng(0).permutation(pc.unique(known["user"]).sort().to_numpy(False))

    def of(table: pa.Table, some: np.ndarray) -> pa.Table:
        return table.filter(pc.is_in(table["user"], pa.array(some)))

    for size in POOLED_TRAJECTORIES:
        print(pooled(home, test, known, size))

    fifth, rest = np.split(users, [len(users) // 5])
    links = tulse_jax.fit(of(known, rest), cell_meters=100, test_per_user=1).link(test, of(known, rest), top_k=1)
    absent = np.isin(links["pseudonym"].to_numpy(), fifth)
    doubt = links["absent_probability"].to_numpy()
    print(f"A fifth of the users withheld from training and gallery: AUROC {auroc(doubt[absent], doubt[~absent]):.3f}")

    first, second = np.array_split(users, 2)
    for name, trained_on in (("other users", first), ("the same users", second)):
        model = tulse_jax.fit(of(known, trained_on), cell_meters=100, test_per_user=1)
        print(
            f"Half the users, trained on {name}: {accuracy(model.link(of(test, second), of(known, second), top_k=1))}"
        )

    known, test = sides(str(folders.abroad))
    print(f"Another city: {accuracy(home.link(test, known, top_k=1))}")

    known, test = sides(str(folders.later))
    for dates in (True, False):
        model = tulse_jax.fit(known, cell_meters=100, test_per_user=1, dates=dates)
        print(
            f"Later dates than in training, dates={dates}: {accuracy(model.link(test, known, top_k=1))}",
            flush=True,
        )
        for size in POOLED_TRAJECTORIES:
            print(pooled(model, test, known, size))


if __name__ == "__main__":
    command.Command(__doc__, (Folders,)).run(job)
