"""What a column's first values look like."""

import enum
import re
from collections.abc import Sequence

MOST = 0.8
BLANK = ("", "na", "n/a", "nan", "null", "none", "nil", "\\n", "-", "--", "?", "#n/a", "unknown")
"""How exports write that there is no value, in lower case."""
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")

_MONTH_NAME = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.] ?\d\d?[-/.] ?\d{2,4}|(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d"
    rf"|\d\d?[-. ]+{_MONTH_NAME}[-., ]+\d{{2,4}}|([a-z]{{3}} )?{_MONTH_NAME} \d\d?(,? \d{{2,4}})?)"
)
_ZONE = r" ?(z|utc|gmt|[+-]\d\d(:?\d\d)?)?"
_MIDNIGHT = r"([t, ]+(0?0:00(:00([.,]0+)?)?|12:00(:00)? ?am))?"
_NUMBER = r"[-+]?\d+(\.\d+)?(e[-+]?\d+)?"
_PAIR = rf" *{_NUMBER} *, *{_NUMBER}( *, *{_NUMBER})? *"


class Look(enum.Enum):
    """Values are patterns in lower case. The first that fits counts."""

    DAY = _DATE + _MIDNIGHT + _ZONE
    MOMENT = (
        rf"{_DATE}[t, ]+\d\d?:\d\d.*|1\d{{9}}(\d{{3}}){{0,3}}([.,]\d+)?|(19|20)\d\d[01]\d[0-3]\d[t ]?(\d\d){{1,3}}z?"
    )
    CLOCK = r"\d\d?:\d\d.{0,22}"
    WEEKDAY = "|".join(f"{day[:3].lower()}[a-z]{{0,6}}" for day in WEEKDAYS)
    NUMBER = _NUMBER
    POINT = rf"(srid=\d+;)?point.*|\[{_PAIR}\]|(0101|0000000001)[0-9a-f]{{32,}}|{{.*\"point\".*"
    PAIR = rf"\(?{_PAIR}\)?"
    TRACK = r"(srid=\d+;)?(multi)?linestring.*|\[ *([\[(].*)?\]?|(010[25]|000000000[25])[0-9a-f]{8,}|{.*linestring.*"
    OTHER = ".*"


def filled(values: Sequence[str]) -> list[str]:
    """Their starts, in lower case, less the blanks."""
    return [text for value in values if (text := value[:200].strip().lower()) not in BLANK]


def look_of(values: Sequence[str]) -> Look | None:
    """None if all are blank."""
    texts = set(filled(values))
    if not texts:
        return None

    def count(*looks: Look) -> int:
        pattern = re.compile("|".join(look.value for look in looks), re.DOTALL)
        return sum(pattern.fullmatch(text) is not None for text in texts)

    if (dated := count(Look.DAY, Look.MOMENT)) >= MOST * len(texts):
        return Look.DAY if count(Look.DAY) == dated else Look.MOMENT  # Among moments, a day is one at midnight.
    return next(look for look in Look if count(look) >= MOST * len(texts))
