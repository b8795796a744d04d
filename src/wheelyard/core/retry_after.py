"""Reads the Retry-After header, with which a busy server says when to ask again."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime


def seconds_to_wait(headers: Mapping[str, str]) -> float:
    """Return 0 if the header is absent or malformed. A date counts from the server's own time, if it gives that."""
    value = headers.get("retry-after", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):
        return float(value)
    if (until := _timestamp(value)) is None:
        return 0
    return max(until - (_timestamp(headers.get("date", "")) or time.time()), 0)


def _timestamp(text: str) -> float | None:
    with suppress(ValueError, OverflowError):
        moment = parsedate_to_datetime(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None
