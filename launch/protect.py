"""Write a protected copy of location data, by the same code that launch.audit measures."""

import dataclasses
from pathlib import Path

from launch import command
from tulse_jax.data.settings import DataSettings, ReadSettings
from tulse_jax.privacy.settings import SPLIT_SETTINGS, Protection, ReleaseSettings
from tulse_jax.settings import Settings, setting


@dataclasses.dataclass(frozen=True)
class Files(Settings):
    input: str | None = setting(None, "The data: a file, a folder, a zip or a glob.")
    output: str | None = setting(None, "The file to write: .csv or .parquet.")
    key: str | None = setting(None, "Also write which identifier is whose to this file. Never publish it.")


def job(values: command.Values) -> None:
    files = command.take(values, Files)
    command.required(files, "input", "output")
    command.required(Protection.pick(values), "mechanism")
    from tulse_jax import tables

    tables.check_output(files.output, files.input)
    if files.key:
        tables.check_output(files.key, files.input, files.output)
    from tulse_jax.privacy.jobs import protect

    points, key = protect(files.input, scratch_in=Path(files.output).parent, **values)
    if files.key:  # First, so that data is never released whose key was lost.
        tables.write_tables([key], files.key)
    tables.write_tables([points], files.output)
    print(f"Wrote {len(points):,} points of {len(key):,} trajectories to {files.output}")


def main(arguments: list[str] | None = None) -> None:
    command.run(
        job,
        __doc__,
        (Files, Protection, ReleaseSettings, ReadSettings, DataSettings),
        arguments,
        without=SPLIT_SETTINGS,
    )


if __name__ == "__main__":
    main()
