"""Settings of the reader and of preparation."""

import dataclasses
import datetime
import re
import zoneinfo

from tulse_jax.core.errors import InputError
from tulse_jax.core.settings import Settings, setting

SPLIT_METHODS = ("balanced", "chronological", "temporal", "given", "by_user", "none")
SPLIT_SETTINGS = ("min_trajectories", "min_points", "split", "split_seed", "test_per_user", "split_date")
"""Those of preparation that protecting and auditing have no use for."""


def _column(holds: str) -> str | None:
    return setting(None, f"Column of {holds}, where its name is not recognised. Empty means none.")


@dataclasses.dataclass(frozen=True)
class ReadSettings(Settings):
    user_column: str | None = _column("users or pseudonyms")
    trajectory_column: str | None = _column("trajectory identifiers")
    time_column: str | None = _column("times")
    date_column: str | None = _column("dates, if apart from the times")
    latitude_column: str | None = _column("latitudes")
    longitude_column: str | None = _column("longitudes")
    place_column: str | None = _column("place identifiers, used when there are no coordinates")
    split_column: str | None = _column("train, validation and test labels")
    end_time_column: str | None = _column("end times, with one row per trip")
    end_latitude_column: str | None = _column("end latitudes, with one row per trip")
    end_longitude_column: str | None = _column("end longitudes, with one row per trip")
    end_date_column: str | None = _column("end dates, if apart from the end times")
    end_place_column: str | None = _column("destinations, for trips between stations or zones")
    geometry_column: str | None = _column("positions or whole tracks in one cell, as WKT, WKB, GeoJSON or pairs")
    end_geometry_column: str | None = _column("end positions in one cell, with one row per trip")
    columns: str | None = setting(None, "Names for a file with no header, as in user,time,,longitude,latitude.")
    user_from: str | None = setting(
        None,
        "Take the user from each file's path, or each sheet's name. folder finds the level that holds people.",
        choices=("file", "folder", "top_folder", "last_folder", "sheet"),
    )
    keep: str | None = setting(
        None, "Further columns to carry over, with commas between. An audit counts them as published."
    )
    places: str | None = setting(None, "A table or GeoJSON file with the coordinates of stations or zones.", free=True)
    axis_order: str | None = setting(
        None, "Of a pair in one cell. Unset: longitude first, as in WKT.", choices=("longitude_first", "latitude_first")
    )
    step_seconds: float | None = setting(
        None,
        "Seconds between the points of a track in one cell, or in each unit of a time that counts slots.",
        least=1e-6,
    )
    text_encoding: str | None = setting(None, "Such as gbk or shift_jis. Unset: UTF-8, UTF-16 or Windows-1252.")
    timezone: str = setting("UTC", "Zone of times that have none, and of the hour of day (Asia/Tokyo).")
    date_order: str | None = setting(
        None, "How to read dates such as 01/02/2020.", choices=("day_first", "month_first")
    )
    time_format: str | None = setting(
        None, "A strptime format for times that are not recognised, %s for epoch times, or excel for serial days."
    )
    max_bad_share: float = setting(
        0.05, "Stop when more than this share of the rows is bad.", least=0, most=1, free=True
    )
    memory_limit_mb: int = setting(2000, "Memory for reading, preparing and protecting, in MB.", least=600, free=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            zoneinfo.ZoneInfo(self.timezone)
        except KeyError, ValueError, OSError:
            raise InputError(f"--timezone={self.timezone} is not a zone such as Europe/Paris.") from None
        try:
            "a".encode(self.text_encoding or "ascii")
        except LookupError:
            raise InputError(f"--text_encoding={self.text_encoding} is not an encoding such as gbk.") from None
        if self.user_from and self.user_column:
            raise InputError("Give either --user_from or --user_column.")

    @property
    def formats_clock_alone(self) -> bool:
        return self.time_format is not None and not re.search("%-?[dejmsyYbBcFDx]|^excel$", self.time_format)

    def column_names(self) -> list[str]:
        return [name.strip() for name in self.columns.split(",")] if self.columns else []

    def extra_columns(self) -> list[str]:
        return list(dict.fromkeys(name.strip() for name in (self.keep or "").split(",") if name.strip()))


@dataclasses.dataclass(frozen=True)
class DataSettings(Settings):
    bounding_box: str | None = setting(None, "Keep points within west,south,east,north, in degrees.")
    cell_meters: float = setting(200.0, "Side of a grid cell, in metres.", least=1)
    gap_hours: float = setting(6.0, "Cut a trajectory at a longer gap, in hours.", least=0.001)
    stay_hours: float = setting(6.0, "Also cut after a longer stay in one cell; 0 for never.", least=0)
    max_hours: float = setting(24.0, "Also cut after this many hours; 0 for never.", least=0)
    thinning_base: float = setting(10.0, "The a of the thinning rule, equation 1.", least=1.1)
    min_trajectories: int = setting(0, "Keep users with at least this many trajectories.", least=0)
    min_points: int = setting(0, "Keep users with at least this many points.", least=0)
    split: str | None = setting(
        None,
        "How to hold out the test set; none keeps every user, and holds out only validation data. "
        "Unset: by_user for a detector, given for train and test files, else balanced.",
        choices=SPLIT_METHODS,
    )
    split_seed: int = setting(0, "Seed of the split.", least=0, most=2**31 - 1)
    test_per_user: int = setting(12, "Test trajectories a user (balanced, chronological).", least=1)
    split_date: str | None = setting(
        None, "Start of the temporal test set (2020-06-30). Unset: the last fifth of the trajectories."
    )
    simulated: bool = setting(False, "Label the results as coming from simulated data.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.box_degrees()
        self.split_time_us()

    def box_degrees(self) -> tuple[float, float, float, float] | None:
        """West, south, east, north. A box whose west is above its east crosses the antimeridian."""
        if not self.bounding_box:
            return None
        try:
            west, south, east, north = map(float, self.bounding_box.split(","))
            if -90 <= south < north <= 90 and abs(west) <= 180 and abs(east) <= 180:
                return west, south, east, north
        except ValueError:
            pass
        raise InputError(f"--bounding_box={self.bounding_box} must be west,south,east,north in degrees.")

    def split_time_us(self) -> int | None:
        if self.split_date is None:
            return None
        if self.split != "temporal":
            raise InputError("--split_date needs --split=temporal.")
        try:
            date = datetime.datetime.fromisoformat(self.split_date)
        except ValueError:
            raise InputError(f"--split_date={self.split_date} must be a date such as 2020-06-30.") from None
        return round(date.replace(tzinfo=date.tzinfo or datetime.UTC).timestamp() * 1e6)


@dataclasses.dataclass(frozen=True)
class CitySettings(Settings):
    users: int = setting(60, "People in the simulated city.", least=1)
    points_per_user: int = setting(200, "Points of each simulated person.", least=1)
    days: int = setting(365, "Days that the simulation covers.", least=1, most=20_000)
    sampling: str = setting("checkins", "Check-ins, or a GPS point every 5 s.", choices=("checkins", "gps"))
    city_seed: int = setting(0, "Seed of the simulated city.", least=0)
