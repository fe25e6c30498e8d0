"""Train a model on location data and measure it. The same command run again resumes."""

from launch import command
from tulse_jax.api import methods
from tulse_jax.api.options import Options
from tulse_jax.api.settings import DATA_GROUPS, RUNNING_GROUPS, FolderSettings, ModelChoice
lazy from tulse_jax.api.fit import fit_in_folder

COMMAND = command.Command(__doc__, (ModelChoice, FolderSettings, *DATA_GROUPS, *RUNNING_GROUPS), trains=True)


def job(options: Options) -> None:
    variant = options.pick(ModelChoice).model
    class_name = methods.name_in(variant).rpartition(":")[2]
    workdir, options = command.take_workdir(options, class_name, methods.settings_class(variant))
    _, options = command.take(options, ModelChoice)
    fit_in_folder(None, workdir, variant, options)


def main(arguments: list[str] | None = None) -> None:
    COMMAND.run(job, arguments)


if __name__ == "__main__":
    main()
