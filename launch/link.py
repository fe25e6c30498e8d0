"""Rank the likeliest users of anonymous trajectories, with a trained linker."""

from launch import command
from tulse_jax.api.options import Options
from tulse_jax.api.settings import ApplyFiles, GalleryFile
from tulse_jax.data.settings import ReadSettings
from tulse_jax.linking.settings import LinkSettings
lazy from tulse_jax.api import outputs
lazy from tulse_jax.api.model import load
lazy from tulse_jax.core import tables

COMMAND = command.Command(__doc__, (ApplyFiles, GalleryFile, LinkSettings, ReadSettings))


def job(options: Options) -> None:
    named = command.named_model(options)
    files, options = command.take(options, ApplyFiles, "workdir", "input", "output")
    known, options = command.take(options, GalleryFile)
    outputs.check(files.output, files.input, known.gallery, options.pick(ReadSettings).places, workdir=files.workdir)
    model = load(files.workdir, named)
    tables.write_tables(
        model.link_in_pieces(files.input, known.gallery, preset=options.preset, **options.named), files.output
    )
    print(f"Wrote {files.output}")


def main(arguments: list[str] | None = None) -> None:
    COMMAND.run(job, arguments)


if __name__ == "__main__":
    main()
