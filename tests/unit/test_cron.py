import random
from datetime import UTC, datetime, timedelta

import pytest

from wheelyard.core.cron import Cron
from wheelyard.core.errors import InputError


def times(text, start, count):
    moment, found = datetime.fromisoformat(start).replace(tzinfo=UTC), []
    for _ in range(count):
        found.append(f"{(moment := Cron.parse(text).next_after(moment)):%m-%d %H:%M}")
    return found


@pytest.mark.parametrize(
    ("text", "start", "expected"),
    [
        ("30 2 * * *", "2026-01-01 02:30", ["01-02 02:30", "01-03 02:30"]),
        ("\ufeff @Daily\r\n", "2026-01-01 12:00", ["01-02 00:00"]),
        ("0 0 13 * fri", "2026-01-08", ["01-09 00:00", "01-13 00:00"]),
        # Clocks go forward past 02:30 in March, and back over it in October. It runs once on both days.
        ("CRON_TZ=Europe/Berlin 30 2 * * *", "2026-03-28", ["03-28 01:30", "03-29 01:00", "03-30 00:30"]),
        ("CRON_TZ=Europe/Berlin 30 2 * * *", "2026-10-25", ["10-25 00:30", "10-26 01:30"]),
        ("CRON_TZ=Europe/Berlin 30 2 * * *", "2026-10-25 01:10", ["10-26 01:30"]),
    ],
)
def test_times_are_utc_unless_a_zone_is_named(text, start, expected):
    assert times(text, start, len(expected)) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 3 * *", "needs 5 fields, and has 4"),
        ("* * * * * *", "needs 5 fields, and has 6"),
        ("0 24 * * *", "'24' is not a valid hour, which takes 0 to 23"),
        ("*/0 * * * *", "'*/0' is not a valid minute"),
        ("0 0 31 2 *", "'31' is not a valid day-of-month"),
        ("0 0 * * FUN", "'FUN' is not a valid day-of-week"),
        ("@reboot", "the words are @hourly"),
        ("CRON_TZ=Europe/Berln 0 3 * * *", "Time zones: Europe/Berlin"),
        ("CRON_TZ=../zone.tab 0 3 * * *", "no time zone"),
    ],
)
def test_a_bad_expression_is_refused_with_its_cause(text, cause):
    with pytest.raises(InputError) as refusal:
        Cron.parse(text)
    assert cause in refusal.value.message


def test_any_text_is_refused_or_can_be_explained_and_has_a_later_time():
    chance, accepted = random.Random(1), 0
    parts = [*"*****1259", "*/7", "1-5", "5-1", "L", "LW", "5L", "1#5", "L/2", "1,L", "31", "feb", "", "²", "\0", "1-"]
    for _ in range(1500):
        text = chance.choice(["", "TZ=America/Santiago "]) + " ".join(chance.choices(parts, k=5))
        try:
            cron = Cron.parse(text)
        except InputError:
            continue
        moment = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=chance.randrange(10**8))
        assert cron.next_after(moment) > moment
        assert cron.zone in cron.in_words()
        accepted += 1
    assert accepted > 30
