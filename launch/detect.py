"""Say of each GPS trajectory whether it is a dummy, with a trained detector."""

from launch import command, inputs
from tulse_jax.data.settings import ReadSettings
from tulse_jax.dummies.settings import DetectSettings


def job(values: command.Values) -> None:
    files = command.take(values, inputs.Applying)
    command.required(files, "workdir", "input", "output")
    from tulse_jax import tables

    tables.check_output(files.output, files.input)
    from tulse_jax.model import load

    tables.write_tables(load(files.workdir).detect_in_pieces(files.input, **values), files.output)
    print(f"Wrote {files.output}")


def main(arguments: list[str] | None = None) -> None:
    command.run(job, __doc__, (inputs.Applying, DetectSettings, ReadSettings), arguments)


if __name__ == "__main__":
    main()
