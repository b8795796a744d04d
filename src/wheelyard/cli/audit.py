"""`wheelyard audit`."""

from collections.abc import Mapping
from typing import Annotated, Any
from urllib.parse import urlencode

import typer

from wheelyard.cli.administer import table
from wheelyard.cli.connection import AsJson, Token, Url, administer
from wheelyard.cli.output import print_json

_LARGEST_PAGE = 200


def audit(
    actor: Annotated[str | None, typer.Option(help="The name of a person, a token or a local user.")] = None,
    actor_kind: Annotated[
        str | None, typer.Option(help="person, token, webhook, command, schedule or anonymous.")
    ] = None,
    action: Annotated[str | None, typer.Option(help="An action, such as change-project.")] = None,
    project: Annotated[str | None, typer.Option(help="A project, which may have been removed.")] = None,
    subject: Annotated[str | None, typer.Option(help='What was acted on, such as "build 7".')] = None,
    outcome: Annotated[str | None, typer.Option(help="done, refused or failed.")] = None,
    since: Annotated[str | None, typer.Option(help="A date or time in UTC, such as 2026-01-15T09:30.")] = None,
    until: Annotated[str | None, typer.Option(help="Only entries from before this date or time.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="The most entries to print.")] = 50,
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Print who did what, the newest first. Reads the server at WHEELYARD_URL, or else this machine's data folder."""
    filters = {"actor": actor, "actor_kind": actor_kind, "action": action, "project": project, "subject": subject}
    filters |= {"outcome": outcome, "since": since, "until": until}
    client, before = administer(url, token), None
    entries: list[dict[str, Any]] = []
    while len(entries) < limit:
        query = {**filters, "before": before, "limit": min(limit - len(entries), _LARGEST_PAGE)}
        page = client.call("GET", f"/audit?{urlencode({name: value for name, value in query.items() if value})}")
        entries += page["entries"]
        if (before := page["next_before"]) is None:
            break
    if as_json:
        print_json({"entries": entries, "next_before": before})
    else:
        columns = ("time", "who", "action", "project", "subject", "outcome", "detail")
        typer.echo(table(list(map(_shown, entries)), columns) if entries else "No entry matches.")


def _shown(entry: Mapping[str, Any]) -> dict[str, Any]:
    return {
        **entry,
        "time": f"{entry['at'][:19]}Z",
        "who": f"{entry['actor']} ({entry['actor_kind']})" if entry["actor"] else f"anonymous ({entry['address']})",
        "detail": "; ".join(filter(None, (entry["code"], ", ".join(entry["fields"]), entry["detail"]))),
    }
