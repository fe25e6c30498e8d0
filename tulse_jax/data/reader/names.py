"""The names under which data holders keep each kind of column."""

import functools
import re
from collections.abc import Sequence

Tiers = Sequence[str]
"""Patterns over plain names. A later one counts only when no earlier one matches."""

_START = "start|started|pickup|origin|from|departure"
_END = "end|ended|stop|dropoff|destination|to|arrival"
_ANY_START = (
    f"{_START}|starting|begin|depart|dep|orig|o|pu|source|src|entry|tapin|board|boarding|checkout|unlock|on|in|1"
)
_ANY_END = f"{_END}|ending|finish|arrive|arr|dest|d|do|target|dst|exit|tapout|alight|alighting|return|lock|off|out|2"
_LATITUDE = "lat|latitude"
_LONGITUDE = "lon|lng|long|longitude"
_SPOT = (
    "station|stop|zone|area|communityarea|censustract|tract|location|loc|place|poi|venue|cell|dock|kiosk|taz|h3|geohash"
)
_OF_THE_POINT = "(?!.*(home|work|school|city|dest|next|prev))[a-z]{0,20}"
_IDENTIFIER = "id|no|number|code"
_GEOMETRY = "geom|geometry|thegeom|wkt|wkb|shape|coordinates|coords?|point|polyline|linestring|path|route|track"
_POSITION = "location|position|pos|latlon|latlng|latlong|lonlat|lnglat|gps|geo|geolocation"


def _sided(sides: str, rest: str) -> str:
    return f"(tpep|lpep|trip|ride|rental)?({sides})({rest})|({rest})({sides})"


def _of_trip_end(sides: str, any_side: str, nouns: str) -> dict[str, Tiers]:
    def axis(names: str, letter: str) -> Tiers:
        return (
            f"({sides})(station|centroid)?({names})",
            _sided(any_side, f"({_SPOT}|point|centroid|position)?({names})"),
            _sided(any_side, letter),
        )

    return {
        "time": (
            f"(tpep|lpep|trip)?({sides})(time|datetime|timestamp|at)",
            _sided(any_side, "(time|datetime|timestamp|ts)(utc|gmt|ms)?"),
            _sided(any_side, "(time|datetime|timestamp|ts)local"),
        ),
        "date": (_sided(any_side, "(date|day)(utc|gmt|local)?"),),
        "hour": (_sided(any_side, "hour|hr"),),
        "minute": (_sided(any_side, "minute|min"),),
        "latitude": axis(_LATITUDE, "y"),
        "longitude": axis(_LONGITUDE, "x"),
        "geometry": (_sided(any_side, f"(centroid)?({_GEOMETRY}|{_POSITION})"), sides),
        "place": (
            _sided(any_side, f"({_SPOT})({_IDENTIFIER})"),
            _sided(any_side, f"({_SPOT})(name)?"),
            f"({nouns})({_IDENTIFIER}|name)?",
        ),
    }


START = _of_trip_end(_START, _ANY_START, "origin|from")
END = _of_trip_end(_END, _ANY_END, "destination|dest|to")
POINT: dict[str, Tiers] = {
    "user": (
        "user|userid|uid|username|deviceid|device|personid|participantid|subjectid|pseudonym|individuallocalidentifier",
        "(taxi|cab|vehicle|driver|bike|object|individual)id|medallion|hacklicense|mmsi|taglocalidentifier",
        "(anon|anonymous|anonymi[sz]ed|hashed)?(user|person|participant|respondent|customer|rider|passenger|member"
        f"|subscriber|account|card|device|animal|entity|individual|agent)({_IDENTIFIER}|hash|token|key)?"
        "|(anon|anonymous|anonymi[sz]ed|hashed|ad|advertising|advertiser)id|caid|maid|cuebiqid|idfa|msisdn|imsi|imei",
        f"(tag|tracker|collar|taxi|vehicle|driver|bike|bicycle|scooter|car|bus|truck|vessel|ship)({_IDENTIFIER})?"
        "|vehiclevehicleid|icao24|licen[cs]eplate|plate",
    ),
    "trajectory": (
        "(trajectory|traj|track|trip|ride)(id|number)?|tid|triplegid",
        "(trajectory|traj|track|trip|ride)(no|num|nr|index|uuid|key)|(trail|journey|rental)(id|no|number)|(vehicle)?triptripid",
    ),
    "time": (
        "(utc|gmt|local|checkin|base)?(time|timestamp|datetime)(utc|gmt|ms|s|us)?|utc|ts|trackedat"
        "|epoch|unixtime|createdat|recordedat|timeofday",
        "gps(date)?time",
        "t|tst|clock|(time)?slot",
    ),
    "date": ("(utc|gmt|local)?date(utc|gmt)?",),
    "year": ("year|yr|yyyy",),
    "month": ("month|mon",),
    "day": ("day|d|dayindex|dayofmonth|dd|dt", "weekday|dayofweek|dow|wday"),
    "hour": ("hour|hr|hh|hourofday",),
    "minute": ("minute|min",),
    "second": ("second|sec",),
    "latitude": (f"(location|gps|venue)?({_LATITUDE})(deg|degrees)?", f"{_OF_THE_POINT}({_LATITUDE})(wgs84|dd)?"),
    "longitude": (f"(location|gps|venue)?({_LONGITUDE})(deg|degrees)?", f"{_OF_THE_POINT}({_LONGITUDE})(wgs84|dd)?"),
    "x": ("(location|position|pos|gps|point|coord)?x(coord)?",),
    "y": ("(location|position|pos|gps|point|coord)?y(coord)?",),
    "geometry": ("geom|geometry", _GEOMETRY, _POSITION),
    "place": (
        "(place|poi|venue|location|loc|cell|grid|spot)(id|index)?",
        f"({_SPOT}|antenna|tower|site|sensor)({_IDENTIFIER})",
        f"({_SPOT}|antenna|tower|site)(name)?",
    ),
    "split": ("split",),
    "latitude_sign": (f"ns|northsouth|({_LATITUDE})(hem|hemisphere|dir|ref|ns)",),
    "longitude_sign": (f"ew|eastwest|({_LONGITUDE})(hem|hemisphere|dir|ref|ew)",),
    "half_of_day": ("ampm|meridiem",),
}

SCOPES = {"user": ("(house|household|hh|family)(id|no|number)?|sampn",), "place": ("lac|tac",)}
"""Within each value of such a column, the identifiers of users or of places may start afresh."""

_DURATION_UNITS = {"s": 1, "sec": 1, "secs": 1, "seconds": 1, "min": 60, "mins": 60, "minutes": 60, "hours": 3600}
_TIME_WORDS = {"time", "timestamp", "datetime", "ts", "epoch", "clock", "hhmm", "seconds", "slot", "date", "day", "at"}
_NOT_OF_THE_POINT = (
    "duration|travel|elapsed|wait|dwell|total|delta|diff|offset|zone|type|birth|"
    "updat|modif|ingest|load|receiv|server|insert|process|export|clos|settle|sched|plan|expir|regist|signup"
)


@functools.lru_cache(8192)
def plain(name: str) -> str:
    """In lower case, without punctuation or a unit in brackets."""
    return re.sub(r"\(.*?\)|\[.*?\]|[\W_]", "", name[:200].casefold())


def words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


@functools.cache
def _any_known() -> re.Pattern:
    return re.compile("|".join(tier for table in (POINT, START, END) for tiers in table.values() for tier in tiers))


def is_known(name: str) -> bool:
    return bool(_any_known().fullmatch(plain(name)))


def speaks_of_time(name: str) -> bool:
    """Of when the point was recorded, and not of how long it took or when it was filed."""
    has_word = not _TIME_WORDS.isdisjoint(words(name)) or re.search("time|date", plain(name))
    return bool(has_word) and not re.search(_NOT_OF_THE_POINT, plain(name))


def speaks_of_start(name: str) -> bool:
    return any(re.fullmatch(_ANY_START, word) for word in words(name)) or bool(re.match(_START, plain(name)))


def speaks_of_end(name: str) -> bool:
    return any(re.fullmatch(_ANY_END, word) for word in words(name)) or bool(re.match("end|dest|drop", plain(name)))


def is_identifier(name: str) -> bool:
    return bool(re.search("(id|hash|token|key)$", plain(name)))


def means_trajectory(name: str) -> bool:
    """Beyond doubt, unlike a `trip_id` that may be a timetable's, or a `tid` that may be a tracker's."""
    return plain(name).startswith("traj")


def means_one_trip(name: str) -> bool:
    return plain(name).startswith(("trip", "ride", "journey"))


def axis_order(name: str) -> str | None:
    """Where the name of a column of pairs says it."""
    if re.search("lat(itude)?(lon|lng)", plain(name)):
        return "latitude_first"
    return "longitude_first" if re.search(f"(lon|lng|long|longitude)lat|({_GEOMETRY})$", plain(name)) else None


def duration_unit_seconds(name: str) -> int | None:
    """Of a trip's duration whose name gives its unit, as `duration_min` and `Trip Seconds` do."""
    *rest, unit = words(name) or [""]
    return _DURATION_UNITS.get(unit) if re.search("dur|trip|travel|ride", "".join(rest)) else None


def zone_abbreviation(name: str) -> str | None:
    known = "[ecmp][sd]t|bst|ces?t|ees?t|jst|kst|ist|sgt|hkt|ae[sd]t|msk"
    return next((word.upper() for word in words(name) if re.fullmatch(known, word)), None)


def utc_offset_minutes(name: str) -> int | None:
    """Where a name says it, as `utcTimestamp` and `Time (GMT+8)` do."""
    signed = re.sub(r"(?i)minus", "-", re.sub(r"(?i)plus", "+", name))
    if offset := re.search(r"(?i)(?:utc|gmt)[ _]?([+-])[ _]?(\d\d?)(?::?(\d\d))?", signed):
        return int(f"{offset[1]}1") * (60 * int(offset[2]) + int(offset[3] or 0))
    says_utc = {"utc", "gmt"} & set(words(name)) or re.search("^(utc|gmt)|(time|date|stamp)(utc|gmt)$", plain(name))
    return 0 if says_utc else None
