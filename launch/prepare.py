"""Turn location data into Parquet shards of split trajectories. launch.train does this when needed."""

from launch import command, groups, inputs


def job(values: command.Values) -> None:
    source, workdir = inputs.source_and_workdir(values, "data")
    from tulse_jax.api.jobs import prepare

    prepare(source, workdir, command.take(values, groups.Model).model, **values.keywords())
    print(f"Shards are in {workdir}")


def main(arguments: list[str] | None = None) -> None:
    command.run(job, __doc__, (*groups.DATA_GROUPS, groups.Model), arguments)


if __name__ == "__main__":
    main()
