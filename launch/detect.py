"""Say of each GPS trajectory whether it is a dummy, with a trained detector."""

from launch import command
from tulse_jax.api.options import Options
from tulse_jax.api.settings import ApplyFiles
from tulse_jax.data.settings import ReadSettings
from tulse_jax.dummies.settings import DetectSettings
lazy from tulse_jax.api import outputs
lazy from tulse_jax.api.model import load
lazy from tulse_jax.core import tables

COMMAND = command.Command(__doc__, (ApplyFiles, DetectSettings, ReadSettings))


def job(options: Options) -> None:
    named = command.named_model(options)
    files, options = command.take(options, ApplyFiles, "workdir", "input", "output")
    outputs.check(files.output, files.input, options.pick(ReadSettings).places, workdir=files.workdir)
    model = load(files.workdir, named)
    tables.write_tables(model.detect_in_pieces(files.input, preset=options.preset, **options.named), files.output)
    print(f"Wrote {files.output}")


def main(arguments: list[str] | None = None) -> None:
    COMMAND.run(job, arguments)


if __name__ == "__main__":
    main()
