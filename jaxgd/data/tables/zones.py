"""Split the time zones off a column of dates, and turn them into offsets from UTC.

This is not left to pandas, which takes GMT+1 for an hour behind UTC, and interprets a zone's name by the zone of the
machine that it runs on.
"""

import re
from collections.abc import Sequence

import numpy as np

from jaxgd.data.tables.cells import DATE
from jaxgd.data.tables.errors import AmbiguousTime, quoted
from jaxgd.data.tables.tolerances import MAX_UTC_OFFSET_HOURS

_MINUTES_PER_HOUR = 60
# The group is whatever follows the time of day and its AM or PM.
_ZONE = re.compile(r":\d\d(?:[.,]\d+)?(?: ?[ap]m(?=z?\b))?(?![\d:.,]| ?[ap]mz?\b) ?([-+a-z].*)")
# The groups are the sign, the hours and the minutes. A name after the offset, as in "+0100 CET", only repeats it.
_OFFSET = re.compile(r"(?:gmt|utc?)? ?([+-])(\d\d?):?([0-5]\d)?(?: [a-z]+| ?\(.*\)|\[.*\])?")
# Names such as CST, IST and BST are left out, since each stands for zones on several continents.
_HOURS_AHEAD_OF_UTC = (
    {"z": 0, "ut": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3}
    | {"edt": -4, "est": -5, "cdt": -5, "mdt": -6, "mst": -7, "pdt": -7, "pst": -8}
    | {"jst": 9, "kst": 9, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13}
)


def split_zones(cells: Sequence[str], texts: Sequence[str]) -> tuple[list[str], np.ndarray | None]:
    """Return the normalized `texts` without their zones, and the offsets as timedelta64 of shape (rows,), or None.

    Raise `AmbiguousTime` if only some dates have a zone, or if one is not known. `cells` are quoted in that error.
    """
    zones = [match[1] if (match := _ZONE.search(text)) else "" for text in texts]
    if not any(zones):
        return list(texts), None
    minutes_by_zone = {zone: _minutes_ahead_of_utc(zone) for zone in set(zones)}
    for row, (text, zone) in enumerate(zip(texts, zones, strict=True)):
        if text and not zone and DATE.match(text):
            raise AmbiguousTime(
                "{cell} has no time zone, though other rows have. Give every row a zone, or none.",
                code="missing_time_zone",
                row=row,
                cell=quoted(cells[row]),
            )
        if zone and minutes_by_zone[zone] is None:
            raise AmbiguousTime(
                "{cell} ends in {zone}, which does not name one time zone. Write its offset, such as +01:00. "
                "If every row ends so, you can read the local times with a format that ends so too, "
                "as in --dates '%Y-%m-%d %H:%M:%S {ending}'.",
                code="unknown_time_zone",
                row=row,
                cell=quoted(cells[row]),
                zone=quoted(zone.upper()),
                ending=cells[row].strip()[-len(zone) :],
            )
    local_texts = [text.removesuffix(zone).rstrip() for text, zone in zip(texts, zones, strict=True)]
    return local_texts, np.array([minutes_by_zone[zone] or 0 for zone in zones], "m8[m]")


def _minutes_ahead_of_utc(zone: str) -> int | None:
    """Return the offset of a zone such as "cet" or "+01:00", or None if it is not known."""
    if zone in _HOURS_AHEAD_OF_UTC:
        return _MINUTES_PER_HOUR * _HOURS_AHEAD_OF_UTC[zone]
    offset = _OFFSET.fullmatch(zone)
    if not offset:
        return None
    sign, hours, minutes = offset.groups(default="0")
    if int(hours) > MAX_UTC_OFFSET_HOURS:
        return None
    magnitude = _MINUTES_PER_HOUR * int(hours) + int(minutes)
    return -magnitude if sign == "-" else magnitude
