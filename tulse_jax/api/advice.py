"""The command that makes the release which an audit recommends, from the data as the audit read it."""

import os
import shlex
from collections.abc import Mapping
from typing import Any

from tulse_jax.api.audit_inputs import RawInput
from tulse_jax.api.options import Options
from tulse_jax.api.protect import unused_in_protecting
from tulse_jax.core import storage
from tulse_jax.data.reader import sources
from tulse_jax.data.settings import CitySettings
from tulse_jax.privacy.protecting.chain import Chain
from tulse_jax.privacy.settings import AuditSettings


def _line(command: str, values: Mapping[str, Any]) -> str:
    return shlex.join(["python", "-m", f"launch.{command}", *(f"--{name}={value}" for name, value in values.items())])


def _unused_name(stem: str) -> str:
    """So that the command replaces no file, the input least of all."""
    names = (f"{stem}{f'-{number}' * (number > 1)}.csv" for number in range(1, 10**6))
    return next(name for name in names if not storage.locate(name).exists())


def _settings(chain: Chain, raw: RawInput, options: Options) -> dict[str, Any]:
    values = raw.reading.changed() | raw.preparing.changed() | {"zones": options.pick(AuditSettings).zones}
    unused = unused_in_protecting(chain, sources.columns_of(raw.source, raw.reading), values)
    return {name: value for name, value in values.items() if name not in unused and value is not None}


def command(mechanism: str, raw: RawInput, options: Options, is_simulation: bool) -> str:
    """For a table in memory, a call. A bounding box may be somebody's street, so it goes into a file of its own."""
    chain = Chain.parsed(mechanism)
    settings = _settings(chain, raw, options)
    is_table = not sources.is_path(raw.source) and not is_simulation
    if box := settings.pop("bounding_box", None):
        with storage.write_whole(raw.folder / "box.flags") as file:
            file.write(shlex.quote(f"--bounding_box={box}").encode())
        settings["preset" if is_table else "flagfile"] = os.fspath(raw.folder / "box.flags")
    if is_table:
        keywords = "".join(f", {name}={value!r}" for name, value in settings.items())
        return f"release, key = tulse_jax.protect(data, {mechanism!r}{keywords})"
    source = raw.source if sources.is_path(raw.source) else _unused_name("simulated-city")
    output = _unused_name(chain.names[-1] if chain.counting else "release")
    line = _line("protect", {"input": os.fspath(source), "mechanism": mechanism, **settings, "output": output})
    if sources.is_path(raw.source):
        return line
    return f"{_line('simulate', options.pick(CitySettings).changed() | {'output': source})} && {line}"
