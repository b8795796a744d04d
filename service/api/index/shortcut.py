"""Answers the commonest request for an index page without the router, the ORM or a thread, which take most of its time.

It takes only a short page of a distribution that was built here, on SQLite, for a caller who sends no credential and
needs none. Everything else, including every refusal and error, is left to `routes.py`.
"""

import json
import re
import sqlite3
from contextlib import suppress
from datetime import datetime
from typing import Any

from fastapi import Request, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from wheelyard.core.errors import WheelyardError
from wheelyard.core.settings import Settings
from wheelyard.service.access.rules import reads_are_open, sends_credentials
from wheelyard.service.api.index import pages
from wheelyard.service.api.index.responses import page_response
from wheelyard.service.api.index.routes import channel_and_variant, path_to_top
from wheelyard.service.database.connection import database_file

# A longer page would hold up the event loop for more than a few milliseconds.
MOST_FILES = 500

_PAGE = re.compile(
    r"(?:/index/(?:release|(?!release/|wheelhouse/)(?P<kind>[^/]+)/(?P<ref>[^/]+))/(?P<variant>[^/]+))?"
    r"/simple/(?P<name>[a-z0-9]+(?:-[a-z0-9]+)*)/"
)
# The result is one row, since for each row sqlite3 lets other threads run, and then waits for them.
_QUERY = f"""
    SELECT json_group_array(json_array(id, {{}})) FROM wheel WHERE id IN (
        SELECT wheel_id FROM listing WHERE channel = ? AND variant = ? AND distribution = ? LIMIT {MOST_FILES + 1}
    )
"""
_HTML_QUERY, _JSON_QUERY = (_QUERY.format(", ".join(names)) for names in (pages.HTML_COLUMNS, pages.JSON_COLUMNS))
_CREATED_AT = pages.JSON_COLUMNS.index("created_at")


class IndexShortcut:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._settings = settings
        self._database: sqlite3.Connection | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = None
        if scope.get("method") == "GET" and not scope["query_string"] and not self._settings.database_url:
            with suppress(WheelyardError, sqlite3.Error):
                response = self._answer(Request(scope))
        await (response or self._app)(scope, receive, send)

    def _answer(self, request: Request) -> Response | None:
        path = request.scope["path"].removeprefix(request.scope["root_path"])
        if not (found := _PAGE.fullmatch(path)):
            return None
        if sends_credentials(request) or not reads_are_open(request, self._settings):
            return None
        if (media_type := pages.negotiate(request.headers.get("accept"))) is None:
            return None
        parts, as_json = {name: part for name, part in found.groupdict().items() if part}, media_type == pages.JSON
        rows = self._rows(_JSON_QUERY if as_json else _HTML_QUERY, *channel_and_variant(parts), parts["name"])
        if not 0 < len(rows) <= MOST_FILES:
            return None
        for row in rows if as_json else ():
            row[_CREATED_AT] = datetime.fromisoformat(row[_CREATED_AT])
        text = (pages.json_page if as_json else pages.html_page)(parts["name"], rows, path_to_top(path))
        return page_response(request, text, media_type)

    def _rows(self, query: str, *wanted: str) -> list[list[Any]]:
        # With no timeout, a locked database is an error at once, and the route waits for it in a thread.
        self._database = self._database or sqlite3.connect(database_file(self._settings), 0, check_same_thread=False)
        [(files,)] = self._database.execute(query, wanted).fetchall()
        return [row[1:] for row in sorted(json.loads(files))]
