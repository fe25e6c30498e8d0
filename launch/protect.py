"""Write protected trips, or counts of flows or visits, by the same code that launch.audit measures."""

from launch import command
from tulse_jax.api.options import Options
from tulse_jax.api.settings import ReleaseFiles
from tulse_jax.data.settings import SPLIT_SETTINGS, DataSettings, ReadSettings
from tulse_jax.privacy.settings import Protection, ReleaseSettings
lazy from tulse_jax.api.protect import protect_to_files

GROUPS = (ReleaseFiles, Protection, ReleaseSettings, ReadSettings, DataSettings)
COMMAND = command.Command(__doc__, GROUPS, without=(*SPLIT_SETTINGS, "thinning_base", "simulated"))


def job(options: Options) -> None:
    files, options = command.take(options, ReleaseFiles, "input", "output")
    protect_to_files(files.input, options, files.output, files.key)


def main(arguments: list[str] | None = None) -> None:
    COMMAND.run(job, arguments)


if __name__ == "__main__":
    main()
