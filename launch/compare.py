"""Train several linkers or detectors, variants, seeds and splits, and write one table. Finished runs are skipped."""

from launch import command
from tulse_jax.api.options import Options
from tulse_jax.api.settings import DATA_GROUPS, RUNNING_GROUPS, CompareSettings, FolderSettings
lazy from tulse_jax.api.compare import compare

COMMAND = command.Command(__doc__, (CompareSettings, FolderSettings, *DATA_GROUPS, *RUNNING_GROUPS), trains=True)


def job(options: Options) -> None:
    workdir, options = command.take_workdir(options, "compare")
    compare(None, workdir, preset=options.preset, **options.named)
    print(f"Tables are in {workdir}")


def main(arguments: list[str] | None = None) -> None:
    COMMAND.run(job, arguments)


if __name__ == "__main__":
    main()
