"""Say of each GPS trajectory whether it is a dummy, with a trained detector."""

from launch import command, groups
from tulse_jax.data.settings import ReadSettings
from tulse_jax.dummies.settings import DetectSettings


def job(values: command.Values) -> None:
    files = command.take(values, groups.Applying)
    command.required(files, "workdir", "input", "output")
    from tulse_jax.api import outputs
    from tulse_jax.core import tables

    outputs.check(files.output, files.input)
    from tulse_jax.api.model import load

    tables.write_tables(load(files.workdir).detect_in_pieces(files.input, **values), files.output)
    print(f"Wrote {files.output}")


def main(arguments: list[str] | None = None) -> None:
    command.run(job, __doc__, (groups.Applying, DetectSettings, ReadSettings), arguments)


if __name__ == "__main__":
    main()
