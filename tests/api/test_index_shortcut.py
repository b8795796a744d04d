"""The shortcut must answer exactly as the routes do. A request with a token always takes the routes."""

import sqlite3

import pytest

from support.projects import make_wheel
from support.service import problem
from wheelyard.service.api.index import pages, routes, shortcut

pytestmark = pytest.mark.slow


@pytest.fixture
def routed(monkeypatch):
    """The names of the pages that the routes have read."""
    names, own_page = [], routes.own_page

    def noting(db, who, channel, variant, name, *rest):
        names.append(name)
        return own_page(db, who, channel, variant, name, *rest)

    monkeypatch.setattr(routes, "own_page", noting)
    return names


def test_it_gives_the_routes_pages_and_follows_each_write(site, tmp_path, routed):
    if site.service.settings.database_url:
        pytest.skip("the shortcut is for SQLite")

    def compare(path, **headers):
        for accept in ("text/html", pages.HTML, pages.JSON):
            routed.clear()
            short = site.anonymous.get(path, headers={"Accept": accept, **headers})
            assert (short.status_code, routed) == (200, [])
            long = site.admin.get(path, headers={"Accept": accept, **headers})
            assert routed == ["demo"]
            assert (short.content, dict(short.headers)) == (long.content, dict(long.headers))
        return short.json()["files"]

    site.publish(make_wheel(tmp_path, "demo", "2.0", requires_python=">=3.9,<4"))
    assert len(compare("/simple/demo/")) == 1
    site.publish(make_wheel(tmp_path, "demo", "1.0"))
    assert len(compare("/index/release/cpu/simple/demo/")) == 2
    reason = 'It "eats" <data> \\ \N{SNOWMAN}'
    assert site.admin.post("/api/v1/wheels/2/yank", json={"reason": reason}).is_success
    assert [file["yanked"] for file in compare("/simple/demo/")] == [False, reason]
    index = site.publish(make_wheel(tmp_path, "demo", "3.0+own", build="1_a"), "branch/fix/it")["index_url"]
    assert len(compare(f"{index}demo/")) == 1


def test_it_leaves_the_rest_to_the_routes(site, tmp_path, routed, monkeypatch):
    for version in ("1.0", "2.0"):
        site.publish(make_wheel(tmp_path, "demo", version))
    problem(site.client(address="192.0.2.7").get("/simple/demo/"), 401)
    problem(site.anonymous.get("/simple/demo/", headers={"X-Forwarded-For": "127.0.0.1"}), 401)
    problem(site.client("wrong").get("/simple/demo/"), 401)
    problem(site.anonymous.get("/simple/demo/", headers={"Accept": "image/png"}), 406)
    problem(site.anonymous.get("/simple/demo/", headers={"Host": "other.example"}), 400)
    assert routed == []
    assert site.anonymous.get("/simple/demo/", params={"format": pages.JSON}).json()["name"] == "demo"
    with monkeypatch.context() as patch:
        patch.setattr(shortcut, "MOST_FILES", 1)
        assert site.anonymous.get("/simple/demo/").text.count("<a ") == 2

    def locked(*_):
        raise sqlite3.OperationalError("database is locked")

    monkeypatch.setattr(shortcut.IndexShortcut, "_rows", locked)
    assert len(site.anonymous.get("/simple/demo/", headers={"Accept": pages.JSON}).json()["files"]) == 2
    assert routed == ["demo"] * 3
