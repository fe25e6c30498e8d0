"""Write a protected copy of location data, by the same code that launch.audit measures."""

from pathlib import Path

from launch import command
from launch.groups import Publishing
from tulse_jax.core.errors import InputError
from tulse_jax.data.settings import SPLIT_SETTINGS, DataSettings, ReadSettings
from tulse_jax.privacy.settings import MECHANISMS, Protection, ReleaseSettings

GROUPS = (Publishing, Protection, ReleaseSettings, ReadSettings, DataSettings)


def job(values: command.Values) -> None:
    files = command.take(values, Publishing)
    command.required(files, "input", "output")
    command.required(Protection.pick(values), "mechanism")
    mechanism = values.pop("mechanism")
    # A flagfile may hold --cell_meters for training. One that also names this mechanism more likely means its strength.
    takes_meters = "meters" in MECHANISMS[mechanism]
    if takes_meters and "mechanism" not in values.typed and "cell_meters" in values and "meters" not in values:
        raise InputError(f"The strength of --mechanism={mechanism} is --meters, not --cell_meters. Give it.")
    from tulse_jax.api import outputs
    from tulse_jax.core import tables
    from tulse_jax.core.console import say

    if files.key:
        outputs.check_key(files.key, files.output, files.input)
    outputs.check(files.output, files.input)
    from tulse_jax.api.privacy import make_release

    made = make_release(files.input, mechanism, Path(files.output).parent, **values.keywords())
    # The key takes its name first, so that data is never released whose key was lost.
    tables.write_together({files.output: [made.points]} | ({files.key: [made.key]} if files.key else {}))
    say(f"Wrote {len(made.points):,} points of {len(made.key):,} trajectories to {files.output}")
    say(made.statement)


def main(arguments: list[str] | None = None) -> None:
    command.run(job, __doc__, GROUPS, arguments, without=(*SPLIT_SETTINGS, "thinning_base", "simulated"))


if __name__ == "__main__":
    main()
