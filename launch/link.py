"""Rank the likeliest users of anonymous trajectories, with a trained linker."""

import dataclasses

from launch import command, inputs
from tulse_jax.data.settings import ReadSettings
from tulse_jax.linking.settings import LinkSettings
from tulse_jax.settings import Settings, setting


@dataclasses.dataclass(frozen=True)
class Gallery(Settings):
    gallery: str | None = setting(None, "Labelled trajectories to link against, in place of the training users.")


def job(values: command.Values) -> None:
    files, gallery = command.take(values, inputs.Applying), command.take(values, Gallery).gallery
    command.required(files, "workdir", "input", "output")
    from tulse_jax import tables

    tables.check_output(files.output, files.input, gallery, files.workdir + "/predictions.parquet")
    from tulse_jax.model import load

    tables.write_tables(load(files.workdir).link_in_pieces(files.input, gallery, **values), files.output)
    print(f"Wrote {files.output}")


def main(arguments: list[str] | None = None) -> None:
    command.run(job, __doc__, (inputs.Applying, Gallery, LinkSettings, ReadSettings), arguments)


if __name__ == "__main__":
    main()
