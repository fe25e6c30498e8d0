"""Write a simulated city of any size as CSV or Parquet."""

import dataclasses

from launch import command
from tulse_jax.core.settings import Settings, setting
from tulse_jax.data.settings import CitySettings


@dataclasses.dataclass(frozen=True)
class Files(Settings):
    output: str | None = setting(None, "The file to write: .csv or .parquet.")


def job(values: command.Values) -> None:
    files = command.take(values, Files)
    command.required(files, "output")
    from tulse_jax.api import outputs
    from tulse_jax.core import tables
    from tulse_jax.data.simulate import simulate

    outputs.check(files.output)
    tables.write_tables(simulate(CitySettings(**values)), files.output)


def main(arguments: list[str] | None = None) -> None:
    command.run(job, __doc__, (Files, CitySettings), arguments)


if __name__ == "__main__":
    main()
