"""Turn location data into Parquet shards of split trajectories. launch.train does this when needed."""

from launch import command
from tulse_jax.api.options import Options
from tulse_jax.api.settings import DATA_GROUPS, FolderSettings, ModelChoice
lazy from tulse_jax.api.prepare import prepare

COMMAND = command.Command(__doc__, (FolderSettings, *DATA_GROUPS, ModelChoice))


def job(options: Options) -> None:
    workdir, options = command.take_workdir(options, "data")
    prepare(None, workdir, preset=options.preset, **options.named)
    print(f"Shards are in {workdir}")


def main(arguments: list[str] | None = None) -> None:
    COMMAND.run(job, arguments)


if __name__ == "__main__":
    main()
