"""A trained model as a Python object: a fitted value, with the users, the grid and the gallery of its work folder."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from tulse_jax.api import methods
from tulse_jax.api.methods import ModelLike
from tulse_jax.api.options import Options, PresetLike
from tulse_jax.api.prepare import Folder
from tulse_jax.api.run import Run
from tulse_jax.core import records, storage
from tulse_jax.core.console import say, silenced
from tulse_jax.core.errors import InputError
from tulse_jax.core.workdir import MODEL_FILES, PICTURES, claim, holding
from tulse_jax.data.load import Loaded, loaded
from tulse_jax.data.reader.sources import Source
from tulse_jax.data.segment import Segmented
from tulse_jax.data.settings import ReadSettings
from tulse_jax.data.shards import Dataset
from tulse_jax.dummies import detect
from tulse_jax.dummies.detector import FittedDetector
from tulse_jax.dummies.settings import DetectSettings
from tulse_jax.dummies.thresholds import Thresholds
from tulse_jax.linking import link
from tulse_jax.linking.linker import Fitted, Scorer
from tulse_jax.linking.neural.network import FittedNetwork
from tulse_jax.linking.settings import LinkSettings
from tulse_jax.training import hosts
from tulse_jax.training.method import Weights
from tulse_jax.training.settings import MachineSettings
from tulse_jax.training.task import Params


def _name_to_import(stored: str, named: ModelLike | None, workdir: object) -> str:
    """One of ours, or the one that the user has named. A folder may come from anybody."""
    wanted = None if named is None else methods.name_in(methods.as_variant(named))
    if wanted is None and stored not in methods.BUILT_IN:
        raise InputError(
            f"{workdir} was made by {stored!r}, which is not ours. If you trust that code, name it: "
            "--model=module:Class (--detector_model for protect), or load(folder, model=...)."
        )
    if wanted and not methods.is_same_model(stored, wanted):
        raise InputError(f"{workdir} holds {stored}, not {wanted}.")
    return wanted or stored


class Model:
    """What `fit` and `load` return.

    Attributes:
        name: Of the linker or detector.
        method: Its settings, as a frozen dataclass.
        workdir: Where it is stored.
    """

    def __init__(self, workdir: Folder, model: ModelLike | None = None) -> None:
        self.workdir = storage.locate(workdir)
        self._run = Run(self.workdir)
        stored = self._run.description()["settings"]
        self.name = _name_to_import(stored["model"], model, self.workdir)
        self.method: Any = methods.method_class(self.name).pick(self._run.settings())
        self._dataset = Dataset(self._run.data)
        hosts.start(MachineSettings())

    def __repr__(self) -> str:
        return f"Model({self.method}, workdir={str(self.workdir)!r})"

    @property
    def metrics(self) -> dict[str, Any]:
        """What `metrics.json` holds."""
        return self._run.metrics()

    @property
    def users(self) -> pa.Array:
        """Their names, in the order of a network's logits."""
        return self._dataset.users

    @functools.cached_property
    def _arrays(self) -> records.Arrays:
        self._run.require_data(self._dataset)
        return self._run.load_arrays(self.method, self._dataset)

    @functools.cached_property
    def fitted(self) -> Any:
        """The immutable value that the method's `fit` returned. A network's has its `network` and `variables`."""
        return records.from_arrays(self.method.fitted, self._arrays, self.method)

    @property
    def params(self) -> Params:
        """The weights of its Flax network, for `network.apply({"params": params}, ...)`."""
        if not isinstance(self.fitted, Weights):
            raise InputError(f"{self.name} is no network, and has no params. See its `fitted`.")
        return self.fitted.variables["params"]

    def _linker(self) -> Fitted:
        if not isinstance(self.fitted, Fitted):
            raise InputError(f"{self.workdir} holds {self.name}, which detects dummies. Linking needs a linker.")
        return self.fitted

    def _network(self) -> FittedNetwork:
        if not isinstance(self.fitted, FittedNetwork):
            raise InputError(f"{self.name} is no sequence network, so it has no embeddings or attention. Try tulse.")
        return self.fitted

    def detector(self) -> FittedDetector:
        """`fitted`, if it is a detector."""
        if not isinstance(self.fitted, FittedDetector):
            raise InputError(f"{self.workdir} holds {self.name}, a linker. Train --model=dummy_detector to detect.")
        return self.fitted

    @contextlib.contextmanager
    def _read(self, data: Source, options: Options, needs_user: bool = False) -> Iterator[Loaded]:
        """Cut and gridded as in training. The zone is the model's, as its hours are; column names are each file's."""
        trained = self._dataset.read_settings
        reading = options.with_defaults({"timezone": trained.timezone, "keep": trained.keep}).pick(ReadSettings)
        if len(reading.extra_columns()) != len(trained.extra_columns()):
            raise InputError(f"--keep must name this input's columns for those that the model has: {trained.keep}.")
        with loaded(data, reading, self._dataset.settings, self.workdir, needs_user) as found:
            if found.points.has_coordinates != self._dataset.has_coordinates:
                raise InputError("Of the model and the input, one has coordinates and one has places. See --places.")
            given = found.points.layout.timeline
            trained_on = self._dataset.timeline
            if isinstance(self.fitted, Fitted) and not self.fitted.takes_times(given, trained_on):
                raise InputError(
                    f"This model was trained on data with {trained_on.value}, and this input has {given.value}. "
                    "Train a model on known data that has the same columns of time as this input."
                )
            yield found

    def _scorer(self, gallery: Source | None, options: Options) -> tuple[Scorer, pa.Array]:
        """And the names of its users."""
        fitted = self._linker()
        if gallery is not None:
            with self._read(gallery, options, needs_user=True) as known:
                whole = known.whole()
            return fitted.with_gallery(whole.trajectories.thinned()), whole.users
        # Never the test set, nor its copies in the spare part: those would find themselves.
        return fitted.with_gallery(
            self._dataset.load(["train", "validation"] if fitted.takes_gallery else [])
        ), self.users

    def link_in_pieces(
        self, data: Source, gallery: Source | None = None, *, preset: PresetLike = None, **settings: Any
    ) -> Iterator[pa.Table]:
        """`link`, as one table after another. While it is open, it keeps a temporary work folder alive."""
        options = Options.of(settings, preset)
        options.only(ReadSettings, LinkSettings)
        wanted = options.pick(LinkSettings)
        if not self._linker().takes_gallery and gallery is not None:
            raise InputError("This model's weights belong to its training users. --gallery needs --model=evidence.")
        with self._read(data, options) as queries:
            has_pseudonyms = "user" in queries.points.columns
            if wanted.pool and not has_pseudonyms:
                raise InputError("--pool needs pseudonyms in a user column (see --user_column).")
            partitions = [found.thinned() for found in queries.partitions()]
            emptied = queries.points.emptied(by_trajectory=not wanted.pool)

        scorer, users = self._scorer(gallery, options)
        unused = ([] if has_pseudonyms else ["pseudonym"]) + (["trajectory", "start"] if wanted.pool else [])
        answers = link.by_pseudonym if wanted.pool else link.by_trajectory
        for found in partitions:
            yield from (table.drop_columns(unused) for table in answers(scorer, found, users, wanted.top_k))
        # Every trajectory has a row, even one whose points were all bad.
        unanswered = emptied.rename_columns(["pseudonym", *emptied.column_names[1:]])
        yield pa.concat_tables([link.SCHEMA.empty_table(), unanswered], promote_options="default").drop_columns(unused)

    def link(
        self,
        data: Source,
        gallery: Source | None = None,
        *,
        top_k: int | None = None,
        pool: bool | None = None,
        preset: PresetLike = None,
        quiet: bool = False,
        **settings: Any,
    ) -> pa.Table:
        """The likeliest users of each trajectory.

        Args:
            data: A path or a table, with a trajectory column, a pseudonym in the user column, or both.
            gallery: Labelled trajectories to link against, in place of the training users.
            top_k: Users to list for each trajectory (5).
            pool: Give one answer for all the trajectories of each pseudonym.
            preset: A flagfile or a dict. Keywords override it.
            quiet: Print nothing.
            **settings: Any other flag of `tulse link --help`.

        >>> import tulse_jax
        >>> city = tulse_jax.simulate(users=5)
        >>> model = tulse_jax.fit(city[:-20], "naive_bayes", quiet=True)
        >>> model.link(city[-20:], top_k=1, pool=True, quiet=True)["user"].to_pylist()
        ['simulated-000004']
        """
        with silenced(quiet):
            return pa.concat_tables(
                self.link_in_pieces(data, gallery, preset=preset, top_k=top_k, pool=pool, **settings)
            )

    def _by_partition(
        self, table_of: Callable[[Segmented], pa.Table], data: Source, settings: dict[str, Any]
    ) -> pa.Table:
        options = Options.of(settings)
        options.only(ReadSettings)
        with self._read(data, options) as queries:
            table = pa.concat_tables(table_of(found.thinned()) for found in queries.partitions())
            return table if "user" in queries.points.columns else table.drop_columns("pseudonym")

    def embed(self, data: Source, *, quiet: bool = False, **settings: Any) -> pa.Table:
        """A row for each trajectory, with the `embedding` that a sequence network's classifier sees.

        The data and the settings for reading it are those of `link`.

        >>> import tulse_jax
        >>> city = tulse_jax.simulate(users=5)
        >>> model = tulse_jax.fit(city, "tulse", units=4, heads=2, epochs=1, quiet=True)
        >>> model.embed(city[:9], quiet=True)["embedding"].type.list_size
        24
        """
        network = self._network()
        with silenced(quiet):
            return self._by_partition(
                lambda found: link.embeddings(found, network.embed(found.trajectories)), data, settings
            )

    def attention(self, data: Source, *, quiet: bool = False, **settings: Any) -> pa.Table:
        """A row for each point that thinning keeps, with each head's `attention`. A trajectory's add up to 1.

        The data and the settings for reading it are those of `link`.

        >>> import tulse_jax
        >>> city = tulse_jax.simulate(users=5)
        >>> model = tulse_jax.fit(city, "tulse", units=4, heads=2, epochs=1, quiet=True)
        >>> model.attention(city[:1], quiet=True)["attention"].to_pylist()
        [[1.0, 1.0]]
        """
        network = self._network()
        with silenced(quiet):
            return self._by_partition(
                lambda found: link.attention(found, network.attention(found.trajectories)), data, settings
            )

    def detect_in_pieces(self, data: Source, *, preset: PresetLike = None, **settings: Any) -> Iterator[pa.Table]:
        """`detect`, as one table after another."""
        options = Options.of(settings, preset)
        options.only(ReadSettings, DetectSettings)
        detector = self.detector()
        wanted = options.with_defaults({"max_gap_seconds": self.method.max_gap_seconds}).pick(DetectSettings)
        stored = {name.removeprefix("thresholds/"): array for name, array in self._arrays.items()}
        thresholds = records.from_arrays(Thresholds, stored, self.method)
        with self._read(data, options) as source:
            yield from detect.detect(detector, thresholds, source, wanted)
        if self.metrics["simulated"]:
            say("This detector was trained on simulated data. For real tracks, train one on real data.")

    def detect(
        self,
        data: Source,
        *,
        false_alarm_rate: float | None = None,
        preset: PresetLike = None,
        quiet: bool = False,
        **settings: Any,
    ) -> pa.Table:
        """Whether each GPS trajectory is a dummy.

        Args:
            data: A path or a table, with a trajectory column, a pseudonym in the user column, or both.
            false_alarm_rate: The share of real tracks that may be flagged (0.01).
            preset: A flagfile or a dict. Keywords override it.
            quiet: Print nothing.
            **settings: Any other flag of `tulse detect --help`.

        >>> import tulse_jax
        >>> tracks = tulse_jax.simulate(users=10, points_per_user=1000, sampling="gps")
        >>> model = tulse_jax.fit(tracks, "dummy_detector", epochs=1, quiet=True)
        >>> model.detect(tracks[:100], quiet=True).column_names[-3:]
        ['sections', 'dummy_probability', 'is_dummy']
        """
        with silenced(quiet):
            return pa.concat_tables(
                self.detect_in_pieces(data, preset=preset, false_alarm_rate=false_alarm_rate, **settings)
            )

    def save(self, folder: Folder) -> None:
        """Copy the model and its data to a new local folder, which is as sensitive as the data. `load` opens it."""
        if storage.is_remote(folder):
            raise InputError(f"{folder} is not a local folder. Save to one, and copy that to the bucket.")
        target = Path(folder).expanduser().absolute()
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise InputError(f"{folder} exists already. Save to a new folder.")
        if workdir := holding(storage.locate(target.resolve())):
            raise InputError(f"{folder} is among the files of the work folder {workdir}. Save to a new folder.")
        target.parent.mkdir(parents=True, exist_ok=True)
        with storage.scratch_folder(storage.locate(target.parent)) as scratch:
            copy = storage.locate(scratch / "copy")
            claim(copy)
            storage.make_private_folder(copy / "data")
            for name in self._dataset.file_names():
                storage.copy(self._dataset.folder / name, Path(copy, "data", name))
            for path in (self.workdir / name for name in (*MODEL_FILES, *PICTURES)):
                if path.exists():
                    storage.copy(path, Path(copy, path.name))
            Path(copy).replace(target)


def load(workdir: Folder, model: ModelLike | None = None) -> Model:
    """Open a work folder, or what `Model.save` wrote.

    Args:
        workdir: The folder.
        model: The class or its "module:Class", if it comes from your own package. Nothing else is ever imported.

    >>> import tulse_jax
    >>> tulse_jax.fit(tulse_jax.simulate(users=5), "naive_bayes", quiet=True).save("linker")
    >>> tulse_jax.load("linker").name
    'naive_bayes'
    """
    return Model(workdir, model)
