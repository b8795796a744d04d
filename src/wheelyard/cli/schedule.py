"""`wheelyard project schedule`."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from wheelyard.cli.connection import AsJson, Token, Url, administer
from wheelyard.cli.output import print_json
from wheelyard.client.api import Client, path_segment

Schedule = Annotated[
    str | None,
    typer.Option(metavar="CRON", help="When to build, as in '30 2 * * *'; in UTC, or after CRON_TZ=ZONE. '' ends it."),
]


def show_schedule(name: str, as_json: AsJson = False, url: Url = None, token: Token = None) -> None:
    """Print a project's next scheduled run, and what came of the last."""
    client = administer(url, token)
    if as_json:
        print_json(_fetch(client, name))
    else:
        print_schedule(client, name)


def print_schedule(client: Client, name: str) -> None:
    schedule = _fetch(client, name)
    typer.echo("\n".join(_lines(schedule)) if schedule["schedule"] else f"The project {name} has no schedule.")


def _fetch(client: Client, name: str) -> Any:
    return client.call("GET", f"/projects/{path_segment(name)}/schedule")


def _lines(schedule: Mapping[str, Any]) -> Iterator[str]:
    yield f"Schedule: {schedule['in_words']}"
    yield f"Next run: {_time(schedule['next_run_at'])}"
    if run := schedule["last_run"]:
        yield f"Last run: {_time(run['at'])}"
        if run["note"]:
            yield f"  {run['note']}"
        if run["error"]:
            yield f"  {run['error']['message']} The next run tries again."
        for build in run["builds"]:
            cause = f". {build['error']['message']}" if build["error"] else ""
            yield f"  Build {build['id']}, Python {build['python']}: {build['status']}{cause}"
    if schedule["retry_at"]:
        yield f"Builds that an outage ended are tried again at {_time(schedule['retry_at'])}."


def _time(text: str) -> str:
    return f"{datetime.fromisoformat(text).astimezone(UTC):%Y-%m-%d %H:%M} UTC"
