"""Which settings of preparation have no effect on an input, and why. `columns` are its roles and their names."""

from collections.abc import Mapping

from tulse_jax.data.reader.columns import doubts_trajectories, has_coordinates, names_trajectories
from tulse_jax.data.reader.sources import FILE_NAME
from tulse_jax.data.settings import SPLIT_SETTINGS, DataSettings, ReadSettings

CUTS = ("gap_hours", "stay_hours", "max_hours")


def is_split_into_files(columns: Mapping[str, str]) -> bool:
    return columns.get("split") == FILE_NAME


def split_method(settings: DataSettings, columns: Mapping[str, str]) -> str:
    return settings.split or ("given" if is_split_into_files(columns) else "balanced")


def _unused_on_columns(columns: Mapping[str, str]) -> dict[str, str]:
    if not has_coordinates(columns):
        return {"cell_meters": "the input has place identifiers, which stand for cells"}
    if "station" in columns:
        return {}
    return {"place_column": "the input has coordinates, which come first unless --latitude_column= --longitude_column="}


def unused_in_preparing(settings: DataSettings, columns: Mapping[str, str]) -> dict[str, str]:
    """Cuts always count, since the trained model applies them to its later inputs."""
    method = split_method(settings, columns)
    reasons = _unused_on_columns(columns)
    if method not in ("balanced", "chronological"):
        reasons["test_per_user"] = f"--split={method} does not take a number from each user"
    if method == "given":
        reasons |= dict.fromkeys(("min_points", "min_trajectories"), "--split=given filters nobody")
    elif "split" in columns and not names_trajectories(columns):
        reasons["split_column"] = "it needs --split=given"
    return reasons


def unused_without_split(columns: Mapping[str, str], reading: ReadSettings) -> dict[str, str]:
    """In protecting and auditing."""
    reasons = _unused_on_columns(columns)
    reasons |= dict.fromkeys(SPLIT_SETTINGS, "this job takes every user, and makes no such split")
    if names_trajectories(columns) and not doubts_trajectories(columns, reading):
        reasons |= dict.fromkeys(CUTS, "the input says itself where each trajectory starts")
    elif "split" in columns and not names_trajectories(columns):
        reasons["split_column"] = reasons["split"]
    return reasons
