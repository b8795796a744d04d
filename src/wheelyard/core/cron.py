"""A schedule as a crontab writes it: five fields or a word such as `@daily`, after an optional `CRON_TZ=ZONE`."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import Self
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from wheelyard.core.errors import InputError, list_choices

_ZONE_PREFIXES = ("CRON_TZ=", "TZ=")
_WORDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
# In the order of the fields, and by cronsim's names for them.
_VALUES = {
    "minute": "0 to 59",
    "hour": "0 to 23",
    "day-of-month": "1 to 31, and a day that the month has",
    "month": "1 to 12, or JAN to DEC",
    "day-of-week": "0 to 7, or SUN to SAT",
}
_known_zones = cache(available_timezones)
_HINT = "Write minute, hour, day of month, month and day of week, as in '30 2 * * *' for every day at 02:30 UTC."


@dataclass(frozen=True)
class Cron:
    fields: str
    zone: str = "UTC"

    @classmethod
    def parse(cls, text: str) -> Self:
        words, zone = text.removeprefix("\ufeff").split(), "UTC"
        if words and words[0].startswith(_ZONE_PREFIXES):
            zone = _checked_zone(words.pop(0).partition("=")[2])
        if len(words) == 1 and words[0].startswith("@"):
            if words[0].lower() not in _WORDS:
                raise _refusal(text, f"the words are {', '.join(_WORDS)}")
            words = _WORDS[words[0].lower()].split()
        if len(words) != len(_VALUES):
            raise _refusal(text, f"it needs {len(_VALUES)} fields, and has {len(words)}")
        cron = cls(" ".join(words), zone)
        try:
            cron.next_after(datetime.now(UTC))
        except CronSimError as error:
            name = str(error).removeprefix("Bad ")
            value = words[list(_VALUES).index(name)]
            raise _refusal(text, f"{value!r} is not a valid {name}, which takes {_VALUES[name]}") from None
        except StopIteration:
            raise _refusal(text, "no day fits it") from None
        return cron

    def next_after(self, moment: datetime) -> datetime:
        times = (each.astimezone(UTC) for each in CronSim(self.fields, moment.astimezone(ZoneInfo(self.zone))))
        # In the hour that repeats when clocks go back, cronsim can give a time of the first pass.
        return next(each for each in times if each > moment)

    def in_words(self) -> str:
        return f"{CronSim(self.fields, datetime.now(UTC)).explain()} ({self.zone})"


def _checked_zone(name: str) -> str:
    if name not in (zones := _known_zones()):
        raise InputError(
            "bad-schedule",
            f"There is no time zone {name[:80]!r}. Time zones: {list_choices(sorted(zones), name)}.",
            "Give its IANA name, as in CRON_TZ=Europe/Berlin, or leave it out for UTC.",
        )
    return name


def _refusal(text: str, cause: str) -> InputError:
    return InputError("bad-schedule", f"{text[:200]!r} is not a schedule: {cause}.", _HINT)
