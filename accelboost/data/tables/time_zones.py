"""Time zones as tables of UTC offsets, so that a saved model needs no time zone database."""

import datetime
import math
import re
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from array_api_compat import array_namespace

from ...kernels.layout import Array, HostArray

# Transitions are tabulated from 1900 to 2100. The UTC offset is constant outside that range.
FIRST_SECOND, LAST_SECOND = -2_208_988_800, 4_102_444_800
SCAN_STEP_SECONDS = 6 * 86_400  # shorter than the interval between two transitions of a zone
NAIVE = math.inf  # the sentinel UTC offset of a timezone-naive value

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_OFFSET = re.compile(
    r":\d\d(?:[.,]\d+)?\s?(?:[AaPp][Mm])?\s?"
    r"(?:(?:UTC|GMT|Z)?([+-])(\d\d):?(\d\d)?|UTC|GMT|Z)(?: UTC)?\s*$"
)


@dataclass(frozen=True)
class TimeZone:
    """A time zone as a table of transitions and UTC offsets.

    `offsets[i]` applies before `transitions[i]`, and the last offset after the last transition.
    Both are in microseconds, and the transitions count from the Unix epoch.
    """

    name: str
    transitions: tuple[float, ...]
    offsets: tuple[float, ...]

    @property
    def is_utc(self) -> bool:
        return not any(self.offsets)

    @cached_property
    def _arrays(self) -> tuple[HostArray, HostArray]:
        return np.array(self.transitions, np.float64), np.array(self.offsets, np.float64)

    def get_offsets(self, timestamps: Array) -> Array:
        """Return the UTC offset at each timestamp."""
        xp = array_namespace(timestamps)
        transitions, offsets = self._arrays
        if type(timestamps) is np.ndarray and len(timestamps):
            # A table spans few of the transitions, and a shorter search is several times faster.
            bounds = np.fmin.reduce(timestamps), np.fmax.reduce(timestamps)
            first, last = transitions.searchsorted(bounds, side="right")
            transitions, offsets = transitions[first:last], offsets[first : last + 1]
        indices = xp.searchsorted(xp.asarray(transitions), timestamps, side="right")
        return xp.asarray(offsets)[indices]

    def localize(self, timestamps: Any) -> Any:
        """Convert a UTC timestamp, or an array of them, to local time."""
        if isinstance(timestamps, float):
            return timestamps + self.offsets[bisect_right(self.transitions, timestamps)]
        return timestamps if self.is_utc else timestamps + self.get_offsets(timestamps)


def make_fixed_zone(offset: float) -> TimeZone:
    """Return the zone that is always `offset` microseconds ahead of UTC."""
    return TimeZone(str(datetime.timezone(datetime.timedelta(microseconds=offset))), (), (offset,))


_zone_cache: dict[str, TimeZone] = {}  # keyed by repr, because dateutil's zones are not hashable


def make_time_zone(zone: datetime.tzinfo | str) -> TimeZone:
    """Tabulate a `tzinfo`, or Arrow's name for one: an IANA key or an offset such as `+01:00`."""
    if isinstance(zone, str):
        offset = parse_utc_offset(f":00{zone}")
        return make_time_zone(ZoneInfo(zone)) if offset == NAIVE else make_fixed_zone(offset)
    if (fixed_offset := zone.utcoffset(None)) is not None:
        return make_fixed_zone(fixed_offset.total_seconds() * 1e6)
    if repr(zone) not in _zone_cache:
        _zone_cache[repr(zone)] = _scan_transitions(zone)
    return _zone_cache[repr(zone)]


def _scan_transitions(zone: datetime.tzinfo) -> TimeZone:
    """Find the transitions by bisection, because `tzinfo` has no method that lists them."""

    def get_offset(second: int) -> float:
        offset = (_EPOCH + datetime.timedelta(seconds=second)).astimezone(zone).utcoffset()
        return offset.total_seconds() * 1e6 if offset else 0.0

    transitions, offsets = [], [get_offset(FIRST_SECOND)]
    for start in range(FIRST_SECOND, LAST_SECOND, SCAN_STEP_SECONDS):
        if (offset := get_offset(start + SCAN_STEP_SECONDS)) != offsets[-1]:
            seconds = range(start, start + SCAN_STEP_SECONDS)
            index = bisect_right(
                seconds, False, key=lambda second: get_offset(second) != offsets[-1]
            )
            transitions.append((start + index) * 1e6)
            offsets.append(offset)
    # dateutil's zones have only a file path for a name.
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    return TimeZone(name or str(_EPOCH.astimezone(zone).tzname()), (*transitions,), (*offsets,))


def parse_utc_offset(value: Any) -> float:
    """Return the UTC offset of a timestamp or of its text, in microseconds, or `NAIVE`."""
    if isinstance(value, datetime.datetime):
        offset = value.utcoffset()
        return NAIVE if offset is None else offset.total_seconds() * 1e6
    if not (isinstance(value, str) and (match := _OFFSET.search(value))):
        return NAIVE
    sign, hours, minutes = match.groups("0")
    return (-1 if sign == "-" else 1) * (int(hours) * 60 + int(minutes)) * 60e6


def find_common_zone(values: Iterable[Any]) -> TimeZone | None:
    """Return the zone that all `datetime` values share; None if it is absent or a fixed offset."""
    zones_by_id = {
        id(value.tzinfo): value.tzinfo for value in values if isinstance(value, datetime.datetime)
    }
    zones = list({repr(zone): zone for zone in zones_by_id.values()}.values())
    if len(zones) != 1 or zones[0] is None or zones[0].utcoffset(None) is not None:
        return None
    return make_time_zone(zones[0])


@dataclass(frozen=True)
class WallClock:
    """The policy for a column with several UTC offsets and no zone: use each local time as is."""

    # Whether a training value had a zero UTC offset. If none had, such a value in prediction was
    # converted to UTC and has lost its local time.
    has_zero_offset: bool


# How a date column's values are converted to local time.
type ZonePolicy = TimeZone | WallClock | None  # None for a column with no UTC offsets


def choose_zone_policy(zones: set[TimeZone], offsets: set[float]) -> ZonePolicy:
    """Return the policy for a training column, from its `zones` or else its UTC `offsets`."""
    if len(zones) == 1 and NAIVE not in offsets:
        return next(iter(zones))
    offsets = offsets.union(*(zone.offsets for zone in zones))
    if offsets <= {NAIVE}:
        return None
    if len(offsets) == 1 or offsets == {0.0, NAIVE}:
        return make_fixed_zone(min(offsets))
    return WallClock(has_zero_offset=0.0 in offsets)


def describe_zone_policy(zone_policy: ZonePolicy) -> str:
    """Return the phrase that follows "dates" in an error message."""
    if isinstance(zone_policy, TimeZone):
        return f"in the time zone {zone_policy.name}"
    return "with no time zone" if zone_policy is None else "in local time with several UTC offsets"


def accepts_offset(zone_policy: ZonePolicy, offset: float) -> bool:
    """Return whether a value with this UTC `offset` is unambiguous under `zone_policy`."""
    if isinstance(zone_policy, WallClock):
        return offset != 0 or zone_policy.has_zero_offset
    if offset == NAIVE:
        return zone_policy is None or zone_policy.is_utc
    return zone_policy is not None
