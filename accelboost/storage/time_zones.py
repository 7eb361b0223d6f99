"""Serializes and deserializes the time zones of a model's date columns."""

import itertools
from typing import Any

from ..data.tables.time_zones import TimeZone, WallClock
from ..features.calendar.components import DAY
from ..file_fields import get_field, require

_MAX_TRANSITION = 2**62


def write_zone(zone: TimeZone | WallClock) -> dict[str, Any]:
    """Return the JSON record of `zone`. That of a `WallClock` has a null name."""
    if isinstance(zone, WallClock):
        return {"name": None, "has_zero_offset": zone.has_zero_offset}
    return {
        "name": zone.name,
        "transitions": list(map(int, zone.transitions)),
        "offsets": list(map(int, zone.offsets)),
    }


def read_zone(record: Any) -> TimeZone | WallClock:
    """Return the time zone in a JSON record. Raise `ModelFileError` if it is invalid."""
    if (name := get_field(record, "name", str, type(None))) is None:
        return WallClock(get_field(record, "has_zero_offset", bool))
    transitions = get_field(record, "transitions", list)
    offsets = get_field(record, "offsets", list)
    require(
        len(offsets) == len(transitions) + 1
        and all(type(offset) is int and abs(offset) < DAY for offset in offsets)
        and all(type(time) is int and abs(time) < _MAX_TRANSITION for time in transitions)
        and all(earlier < later for earlier, later in itertools.pairwise(transitions)),
        f"the time zone {name!r} has invalid transitions or offsets",
    )
    return TimeZone(name, tuple(map(float, transitions)), tuple(map(float, offsets)))
