"""Train a model on location data and measure it. The same command run again resumes."""

from launch import command, groups, inputs


def job(values: command.Values) -> None:
    source, workdir = inputs.source_and_workdir(values, values.get("model", groups.Model.model))
    from tulse_jax.api.jobs import train

    train(source, workdir, command.take(values, groups.Model).model, **values.keywords())


def main(arguments: list[str] | None = None) -> None:
    command.run(job, __doc__, groups.DATA_GROUPS + groups.MODEL_GROUPS, arguments)


if __name__ == "__main__":
    main()
