"""Whose each file is, where its path says so."""

import re
from collections.abc import Sequence

from tulse_jax.core.errors import InputError
from tulse_jax.data.reader.files import File

_NO_PERSON = (
    r"(?i)activit(y|ies)|tra(jectory|jectories|cks?|ces?)|gpx|gps|data|exports?|files?|logs?|raw|(workout.)?routes?"
    r"|workouts?|rides?|runs?|walks?|hikes?|train|val(id(ation)?)?|dev|test|phone|watch"
    r"|(day|week|wk|month|year|wave|phase|period|part|q)[\W_]?\d+|(19|20)\d\d([\W_]?[qw]?\d\d?){0,2}"
    r"|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[\W_]?\d{2,4}"
)


def _folders(file: File) -> list[str]:
    """A zip is a folder too."""
    return [part.removesuffix(".zip") for part in file.name.parent.parts if part != "Trajectory"]


def _personal_folders(files: Sequence[File]) -> list[str]:
    """The one level of folders that tells the files apart, and is not named for a kind of file or a period."""
    paths = [_folders(file) for file in files]
    personal = [[part for part in path if not re.fullmatch(_NO_PERSON, part)] for path in paths]
    in_all = {level[0] for level in zip(*personal, strict=False) if len(set(level)) == 1}
    telling = [[part for part in path if part not in in_all] or path[-1:] for path in personal]
    has_one_folder = len({tuple(path) for path in paths}) == 1
    owners = []
    for file, path, names in zip(files, paths, telling, strict=True):
        if len(names) > 1 or (path and not names and not has_one_folder):
            raise InputError(
                f"It is not clear which folder of {file.name} is the person's. "
                "Pass --user_from=top_folder, last_folder or file."
            )
        owners.append(names[0] if names else path[-1] if path else file.plain_name.stem)
    return owners


def owners_of(files: Sequence[File], user_from: str) -> list[str]:
    """A file that lies in no folder is a person of its own."""
    if user_from == "folder":
        return _personal_folders(files)
    if user_from == "file":
        return [file.plain_name.stem for file in files]
    return [(_folders(file) or [file.plain_name.stem])[0 if user_from == "top_folder" else -1] for file in files]
