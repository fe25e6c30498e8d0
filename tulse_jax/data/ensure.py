"""Prepare a work folder's data unless that is done, and never mistake other data for it."""

from etils import epath

from tulse_jax.core.errors import InputError
from tulse_jax.core.settings import refuse_changed
from tulse_jax.data import shards, summary, usage
from tulse_jax.data.reader import sources
from tulse_jax.data.settings import DataSettings, ReadSettings
lazy from tulse_jax.data.prepare import write_shards  # Training from shards must not need DuckDB.


def ensure_prepared(
    source: sources.Source | None, workdir: epath.Path, reading: ReadSettings, settings: DataSettings
) -> shards.Dataset:
    """The caller holds the folder's lock. With no source, the shards that are there will do."""
    folder = workdir / "data"
    fingerprint = None if source is None else sources.fingerprint(source, reading)
    glance = None
    if fingerprint and not (folder / shards.MANIFEST).exists():
        glance = write_shards(source, folder, reading, settings, fingerprint)
    dataset = shards.Dataset(folder)
    stored = dataset.read_settings.binding() | dataset.settings.binding()
    wanted = reading.binding() | settings.binding()
    unused = usage.unused_in_preparing(dataset.settings, dataset.manifest["columns"])
    refuse_changed(stored, {name: value for name, value in wanted.items() if name not in unused}, workdir)
    if fingerprint not in (None, dataset.manifest["fingerprint"]):
        raise InputError(f"{workdir} was made from another input. Choose another --workdir.")
    summary.report(dataset.manifest)
    if glance:
        glance.report()
    return dataset
