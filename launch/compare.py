"""Train several linkers, variants and seeds on the same shards, and write one table. Finished runs are skipped."""

import dataclasses

from launch import command, groups, inputs
from tulse_jax.linking.settings import CompareSettings, LinkerSettings
from tulse_jax.training.settings import MachineSettings, TrainSettings

GROUPS = (CompareSettings, *groups.DATA_GROUPS, TrainSettings, LinkerSettings, MachineSettings)


def job(values: command.Values) -> None:
    wanted = command.take(values, CompareSettings)
    source, workdir = inputs.source_and_workdir(values, "compare")
    from tulse_jax.api.jobs import compare

    compare(source, workdir, **dataclasses.asdict(wanted), **values.keywords())
    print(f"Tables are in {workdir}")


def main(arguments: list[str] | None = None) -> None:
    command.run(job, __doc__, GROUPS, arguments)


if __name__ == "__main__":
    main()
