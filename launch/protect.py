"""Write protected trips, or counts of flows or visits, by the same code that launch.audit measures."""

from pathlib import Path

from launch import command
from tulse_jax.api.options import Options
from tulse_jax.api.settings import ReleaseFiles
from tulse_jax.data.settings import SPLIT_SETTINGS, DataSettings, ReadSettings
from tulse_jax.privacy.settings import Protection, ReleaseSettings

GROUPS = (ReleaseFiles, Protection, ReleaseSettings, ReadSettings, DataSettings)
COMMAND = command.Command(__doc__, GROUPS, without=(*SPLIT_SETTINGS, "thinning_base", "simulated"))


def job(options: Options) -> None:
    files, options = command.take(options, ReleaseFiles, "input", "output")
    from tulse_jax.api import outputs
    from tulse_jax.api.protect import make_release
    from tulse_jax.core.console import say

    if files.key:
        outputs.check_key(files.key, files.output, files.input)
    outputs.check(files.output, files.input, options.pick(ReleaseSettings).zones, options.pick(ReadSettings).places)
    made = make_release(files.input, options, scratch_in=Path(files.output).parent, needs_key=bool(files.key))
    outputs.write_release(made.table, files.output, made.key, files.key)
    records = "" if made.key is None else f" of {len(made.key):,} trajectories"
    say(f"Wrote {len(made.table):,} rows{records} to {files.output}")
    say(made.statement)


def main(arguments: list[str] | None = None) -> None:
    COMMAND.run(job, arguments)


if __name__ == "__main__":
    main()
