"""Attack location data, and recommend the most useful safe release, or judge a file that is to be published."""

from launch import command
from tulse_jax.api.options import Options
from tulse_jax.api.settings import DATA_GROUPS, FolderSettings, JudgedFiles
from tulse_jax.data.settings import SPLIT_SETTINGS
from tulse_jax.privacy.settings import AuditSettings
lazy from tulse_jax.api.audit import audit

COMMAND = command.Command(__doc__, (AuditSettings, JudgedFiles, FolderSettings, *DATA_GROUPS), without=SPLIT_SETTINGS)


def job(options: Options) -> None:
    workdir, options = command.take_workdir(options, "audit")
    audit(None, workdir, preset=options.preset, **options.named)


def main(arguments: list[str] | None = None) -> None:
    COMMAND.run(job, arguments)


if __name__ == "__main__":
    main()
