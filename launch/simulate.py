"""Write a simulated city of any size as CSV or Parquet."""

from launch import command
from tulse_jax.api.options import Options
from tulse_jax.api.settings import OutputFile
from tulse_jax.data.settings import CitySettings
lazy from tulse_jax.api import outputs
lazy from tulse_jax.core import tables
lazy from tulse_jax.data.simulate import simulate

COMMAND = command.Command(__doc__, (OutputFile, CitySettings))


def job(options: Options) -> None:
    files, options = command.take(options, OutputFile, "output")
    outputs.check(files.output)
    tables.write_tables(simulate(options.pick(CitySettings)), files.output)


def main(arguments: list[str] | None = None) -> None:
    COMMAND.run(job, arguments)


if __name__ == "__main__":
    main()
