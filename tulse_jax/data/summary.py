"""Say what the reader understood."""

from collections.abc import Mapping
from typing import Any

from tulse_jax.core.console import say
from tulse_jax.data.reader.columns import timeline_of


def report_reading(found: Mapping[str, Any]) -> None:
    say(f"Columns: {', '.join(f'{role} = {name!r}' for role, name in found['columns'].items())}")
    if found["time_span"]:
        say(f"Time span: {' to '.join(found['time_span'])}")
    else:
        say(f"No dates: only {timeline_of(found['columns']).value}")
    if found["bounding_box"]:
        west, south, east, north = found["bounding_box"]
        latitude, longitude = found["center"]
        center = f"{abs(latitude):.2f}°{'NS'[latitude < 0]} {abs(longitude):.2f}°{'EW'[longitude < 0]}"
        say(f"Bounding box: {west:.4f},{south:.4f},{east:.4f},{north:.4f}, centre {center}")
    dropped = sum(found["dropped"].values())
    say(f"Rows: {found['rows_read']:,} read = {found['rows_read'] - dropped:,} kept + {dropped:,} dropped")
    for reason, rows in found["dropped"].items():
        say(f"  {rows:,} {reason}")


def report(manifest: Mapping[str, Any]) -> None:
    if manifest["settings"]["simulated"]:
        say("The data is simulated.")
    report_reading(manifest)
    say(f"Users: {', '.join(f'{n:,} after {step}' for step, n in manifest['users_after'].items())}")
    parts = ", ".join(f"{c['trajectories']:,} {part}" for part, c in manifest["parts"].items() if c["trajectories"])
    cut = f" at {manifest['test_from']}" if manifest["test_from"] else ""
    say(f"Trajectories: {manifest['trajectories']:,}, with {manifest['thinned_points']:,} points after thinning")
    say(f"Split ({manifest['split']}{cut}): {parts}")
    if (copies := manifest["copies"])["trajectories"]:
        say(
            f"Copies: {copies['trajectories']:,} trajectories repeat another, and none is on two sides of the "
            f"split. {copies['users_sharing_tracks']:,} users share tracks with another user, and cannot be "
            "told apart on them."
        )
