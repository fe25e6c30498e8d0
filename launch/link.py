"""Rank the likeliest users of anonymous trajectories, with a trained linker."""

from launch import command
from launch.groups import Applying, Gallery
from tulse_jax.data.settings import ReadSettings
from tulse_jax.linking.settings import LinkSettings


def job(values: command.Values) -> None:
    files, gallery = command.take(values, Applying), command.take(values, Gallery).gallery
    command.required(files, "workdir", "input", "output")
    from tulse_jax.api import outputs
    from tulse_jax.core import tables

    outputs.check(files.output, files.input, gallery)
    from tulse_jax.api.model import load

    tables.write_tables(load(files.workdir).link_in_pieces(files.input, gallery, **values), files.output)
    print(f"Wrote {files.output}")


def main(arguments: list[str] | None = None) -> None:
    command.run(job, __doc__, (Applying, Gallery, LinkSettings, ReadSettings), arguments)


if __name__ == "__main__":
    main()
