"""Turn location data into Parquet shards of split trajectories. launch.train does this when needed."""

from launch import command, inputs


def job(values: command.Values) -> None:
    source, workdir = inputs.source_and_workdir(values, "data")
    from tulse_jax.jobs import prepare

    prepare(source, workdir, **values)
    print(f"Shards are in {workdir}")


def main(arguments: list[str] | None = None) -> None:
    command.run(job, __doc__, (*inputs.DATA_GROUPS, inputs.Model), arguments, tolerated=inputs.MODEL_GROUPS)


if __name__ == "__main__":
    main()
