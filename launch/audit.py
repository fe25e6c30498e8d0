"""Attack location data as a release would be attacked, try the protections, and write a report."""

from launch import command, groups, inputs
from tulse_jax.core.errors import InputError
from tulse_jax.data.settings import SPLIT_SETTINGS
from tulse_jax.privacy.settings import AuditSettings


def job(values: command.Values) -> None:
    source, workdir = inputs.source_and_workdir(values, "audit")
    if source is None:
        raise InputError("An audit reads the raw data. Pass --input.")
    from tulse_jax.api.privacy import audit

    audit(source, workdir, **values.keywords())


def main(arguments: list[str] | None = None) -> None:
    command.run(job, __doc__, (AuditSettings, *groups.DATA_GROUPS), arguments, SPLIT_SETTINGS)


if __name__ == "__main__":
    main()
