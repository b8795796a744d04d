from datetime import timedelta

import httpx
import pytest
from sqlmodel import select

from support.projects import commit, make_wheel, write
from support.service import Site, listening, problem
from support.stack import TOKEN
from wheelyard.core.limits import MOST_WRONG_TOKENS, WRONG_TOKEN_SECONDS
from wheelyard.service.access.sign_ins import make_admin_link
from wheelyard.service.access.throttle import Throttle, ThrottledError
from wheelyard.service.access.tokens import hash_secret
from wheelyard.service.api.description import rules_of
from wheelyard.service.database.connection import database_file
from wheelyard.service.database.tables import BuildRow, ReleaseRow, TokenRow, now

pytestmark = pytest.mark.slow

# Listed by hand, so that a new route fails these tests until someone decides who may use it.
ALLOWED = {
    "anyone": """
        GET /healthz, GET /docs, GET /openapi.json, GET /static/{path},
        GET /sign-in, POST /sign-in, GET /sign-in/link, POST /sign-out,
        GET /sign-in/provider, GET /sign-in/callback,
        GET /api/v1/recipes, GET /api/v1/recipes/schema.json
    """,
    "the forge's secret": "POST /api/v1/projects/{name}/webhooks/{forge}",
    "read": """
        GET /api/v1/releases, GET /api/v1/releases/{release_id}, GET /api/v1/builds/{build_id}/upload,
        GET /api/v1/builds, GET /api/v1/builds/{build_id}, GET /api/v1/builds/{build_id}/log,
        GET /api/v1/builds/{build_id}/events, GET /api/v1/projects, GET /api/v1/projects/{name},
        GET /api/v1/projects/{name}/badge.svg, GET /api/v1/wheels, GET /api/v1/wheels/{wheel_id},
        POST /api/v1/wheels/fit, GET /api/v1/overview, GET /files/{sha256}/{filename}, GET /simple/,
        GET /simple/{name}/, GET /index/release/{variant}/simple/, GET /index/release/{variant}/simple/{name}/,
        GET /index/{kind}/{ref}/{variant}/simple/, GET /index/{kind}/{ref}/{variant}/simple/{name}/,
        GET /, GET /matrices/{matrix}, GET /builds/{build_id}, GET /builds/{build_id}/state,
        GET /builds/{build_id}/lines, GET /artifacts, GET /artifacts/{name}, GET /wheels/{wheel_id},
        GET /api/v1/workers, GET /metrics, GET /api/v1/signing-key, GET /api/v1/builds/{build_id}/files/{name},
        GET /builds/{build_id}/compare, GET /builds/{build_id}/downloads,
        GET /api/v1/builds/{build_id}/compare/{other_id}, GET /api/v1/matrices/{matrix},
        GET /api/v1/projects/{name}/pulls, GET /api/v1/projects/{name}/pulls/{number},
        GET /projects/{name}/pulls, GET /projects/{name}/pulls/{number},
        GET /api/v1/projects/{name}/schedule,
        GET /fit, POST /fit, GET /projects, GET /projects/{name}, GET /overview,
        GET /wheelhouses, GET /wheelhouses/{wheelhouse_id}, GET /files/upstream/{name}/{sha256}/{filename},
        GET /api/v1/wheelhouses, GET /api/v1/wheelhouses/{wheelhouse_id},
        GET /api/v1/wheelhouses/{wheelhouse_id}/archive, GET /api/v1/wheelhouses/{wheelhouse_id}/pylock.toml,
        GET /api/v1/wheelhouses/{wheelhouse_id}/requirements.txt, GET /api/v1/wheelhouses/{wheelhouse_id}/report,
        GET /index/wheelhouse/{wheelhouse_id}/simple/, GET /index/wheelhouse/{wheelhouse_id}/simple/{name}/,
        GET /index/wheelhouse/{wheelhouse_id}/files/{sha256}/{filename}
    """,
    "build": """
        POST /api/v1/builds, POST /api/v1/builds/{build_id}/cancel, POST /api/v1/builds/{build_id}/retry,
        POST /api/v1/matrices/{matrix}/retry, POST /matrices/{matrix}/retry,
        POST /api/v1/builds/{build_id}/retry-calls, POST /builds/{build_id}/retry-calls,
        POST /api/v1/projects/{name}/pulls/{number}/approve, POST /projects/{name}/pulls/{number}/approve,
        GET /api/v1/projects/{name}/refs, GET /builds/new, POST /builds, POST /builds/{build_id}/cancel,
        POST /builds/{build_id}/retry, POST /builds/{build_id}/follow-up, POST /api/v1/builds/{build_id}/verify,
        POST /api/v1/builds/{build_id}/bundle, GET /api/v1/builds/{build_id}/bundle, POST /builds/{build_id}/refresh,
        POST /wheelhouses/{wheelhouse_id}/cancel, POST /wheelhouses/{wheelhouse_id}/retry,
        POST /api/v1/wheelhouses/{wheelhouse_id}/cancel, POST /api/v1/wheelhouses/{wheelhouse_id}/retry
    """,
    "project admin": """
        POST /api/v1/releases/{release_id}/approve, POST /api/v1/releases/{release_id}/drop,
        POST /matrices/{matrix}/approve, POST /matrices/{matrix}/drop,
        POST /api/v1/builds/{build_id}/upload, POST /builds/{build_id}/upload,
        PATCH /api/v1/projects/{name}, POST /api/v1/wheels/{wheel_id}/yank, POST /api/v1/wheels/{wheel_id}/unyank,
        POST /api/v1/builds/{build_id}/pin, POST /api/v1/builds/{build_id}/unpin, POST /builds/{build_id}/pin,
        POST /api/v1/builds/{build_id}/fix, POST /builds/{build_id}/fix,
        POST /api/v1/builds/{build_id}/keep-added, POST /builds/{build_id}/keep-added,
        POST /projects/{name}/{section}, POST /wheels/{wheel_id}/yank, POST /wheels/{wheel_id}/unyank
    """,
    "admin": """
        POST /api/v1/projects, GET /api/v1/tokens, POST /api/v1/tokens, DELETE /api/v1/tokens/{name},
        GET /api/v1/audit, GET /audit,
        GET /api/v1/people, POST /api/v1/people/{name}/sign-out, GET /people, POST /people/{name}/sign-out,
        GET /api/v1/projects/{name}/removal, DELETE /api/v1/projects/{name}, GET /api/v1/reserved-names,
        DELETE /api/v1/reserved-names/{name}, GET /projects/{name}/remove, POST /projects/{name}/remove,
        GET /reserved-names, POST /reserved-names/{name}/free,
        POST /projects, GET /tokens, POST /tokens, POST /tokens/{name}/revoke,
        POST /api/v1/workers/{worker}/drain, POST /api/v1/workers/{worker}/resume,
        GET /wheelhouses/new, POST /wheelhouses, POST /wheelhouses/{wheelhouse_id}/pin,
        POST /wheelhouses/{wheelhouse_id}/delete,
        POST /api/v1/wheelhouses, DELETE /api/v1/wheelhouses/{wheelhouse_id},
        POST /api/v1/wheelhouses/{wheelhouse_id}/pin, POST /api/v1/wheelhouses/{wheelhouse_id}/unpin
    """,
}
NEEDS = {" ".join(route.split()): level for level, routes in ALLOWED.items() for route in routes.split(",")}
LEVELS = ["anyone", "read", "build", "project admin", "admin", "the forge's secret"]


@pytest.fixture
def closed(tmp_path):
    """A site where reading needs a token, with data of the project `demo` behind every route."""
    site = Site(tmp_path, host="0.0.0.0")
    commit(write(tmp_path / "app", {"setup.py": ""}))
    site.add_project(source=tmp_path / "app")
    site.add_project("other", source=tmp_path / "app")
    [wheel] = site.publish(make_wheel(tmp_path, "demo", "1.0"))["wheels"]
    site.publish(make_wheel(tmp_path, "demo", "1.0"), "branch/main")
    site.queue(python=["3.9", "3.10"])
    with site.service.db.writing() as session:
        session.add(ReleaseRow(id=3, project_id=session.get_one(BuildRow, 3).project_id))
    site.admin.post("/api/v1/wheelhouses", json={"requirements": "demo"})
    site.path_values = wheel | {"build_id": 1, "wheel_id": 1, "matrix": 3, "name": "demo", "forge": "github"}
    site.path_values |= {
        "release_id": 3,
        "other_id": 2,
        "number": 7,
        "wheelhouse_id": 1,
        "kind": "branch",
        "ref": "main",
        "variant": "cpu",
        "section": "recipe",
        "worker": "worker-a",
        "path": "site.css",
    }
    return site


def ask(site, client, method, path, **options):
    fields = {"project": "demo", "python": "3.12"} if path.endswith("/builds") else {}
    fields = {"distribution": "demo", "python": "3.12", "system": "Debian 12"} if path.endswith("/fit") else fields
    body = {} if method in ("GET", "HEAD") else {"json" if path.startswith("/api") else "data": fields}
    url = path.format(**site.path_values) + ("?first=1&last=9" if path.endswith("/lines") else "")
    return client.request(method, url, follow_redirects=False, **body, **options)


def is_about_all(path):
    """The metrics and the wheelhouses are about every project, so a token for one may not read them."""
    return path == "/metrics" or "/wheelhouse" in path


def routes(site):
    return [(method, path, NEEDS[f"{method.replace('HEAD', 'GET')} {path}"]) for method, path, _ in rules_of(site.app)]


def test_every_route_has_a_rule(site):
    found = {f"{method} {path}": rule for method, path, rule in rules_of(site.app) if method != "HEAD"}
    assert found.keys() == NEEDS.keys()
    assert [route for route, rule in found.items() if rule is None] == ["GET /static/{path}"]


@pytest.mark.parametrize("level", LEVELS[:-1])
@pytest.mark.parametrize("by", ["token", pytest.param("session", marks=pytest.mark.long)])
def test_each_role_gets_exactly_its_routes(closed, level, by):
    scope = {"project": "demo"} if level == "project admin" else {}
    token = None if level == "anyone" else closed.token("walker", level.split()[-1], **scope)
    for method, path, needed in routes(closed):
        if by == "token" or token is None:
            response = ask(closed, closed.client(token), method, path)
        elif not path.startswith("/sign-"):
            browser = closed.browser(token)
            cookie = next(iter(browser.cookies.values()))
            headers = {"X-CSRF-Token": hash_secret(f"csrf {cookie}"), "Accept": "*/*"}
            response = ask(closed, browser, method, path, headers=headers)
        else:
            continue
        # /sign-in answers 401 to a form with no token, whatever the caller's role.
        refused = response.status_code in (401, 403) and not path.startswith("/sign-in")
        assert refused == (LEVELS.index(level) < LEVELS.index(needed) or bool(scope and is_about_all(path))), (
            method,
            path,
            response.text,
        )
        assert response.status_code < 500


def test_open_reads_allow_no_writes_without_a_token(closed, tmp_path):
    anonymous = Site(tmp_path).anonymous
    for method, path, needed in routes(closed):
        if needed != "anyone":
            assert (ask(closed, anonymous, method, path).status_code == 401) == (needed != "read"), (method, path)


def test_a_token_for_one_project_sees_and_changes_nothing_of_another(closed):
    stranger, before = (
        closed.client(closed.token("stranger", "admin", project="other")),
        closed.admin.get("/api/v1/builds").text,
    )
    for method, path, needed in routes(closed):
        if needed in ("read", "build", "project admin"):
            response = ask(closed, stranger, method, path)
            about_demo = (
                is_about_all(path)
                or "{" in path.replace("{variant}/simple/", "").replace("{kind}/{ref}", "")
                or method == "POST"
            )
            assert response.is_client_error == about_demo, (method, path)
            assert about_demo or "demo" not in response.text, (method, path)
    assert closed.admin.get("/api/v1/builds").text == before
    for change in ({"source": "/etc"}, {"notify_url": "http://127.0.0.1:9/", "notify_secret": "s" * 16}):
        problem(stranger.patch("/api/v1/projects/other", json=change), 403)


def test_a_token_is_stored_hashed_and_stops_working_when_revoked_or_expired(tmp_path):
    site = Site(tmp_path, database_url=None)  # it looks into the database's file
    site.add_project()
    revoked, expiring = site.token("one", "build"), site.token("two", "build", expires_in_days=1)
    browser, body = site.browser(revoked), {"project": "demo", "python": "3.12"}
    assert site.client(revoked).post("/api/v1/builds", json=body).json()["builds"][0]["requested_by"] == "one"
    stored = b"".join(
        path.read_bytes() for path in site.folder.glob(f"data/{database_file(site.service.settings).name}*")
    )
    assert b"two" in stored
    assert not any(secret.encode() in stored for secret in (revoked, *browser.cookies.values()))

    site.admin.delete("/api/v1/tokens/one")
    with site.service.db.writing() as session:
        session.exec(select(TokenRow).where(TokenRow.name == "two")).one().expires_at = now() - timedelta(seconds=1)
    for token in (revoked, expiring):
        assert problem(site.client(token).post("/api/v1/builds", json=body), 401)["code"] == "bad-token"
    assert browser.get("/builds/new").url.path == "/sign-in"
    assert [token["active"] for token in site.admin.get("/api/v1/tokens").json()["tokens"]] == [False, False]


def test_a_session_write_needs_a_csrf_token_and_the_same_origin(site):
    browser, form = site.browser(), {"project": "demo", "python": "3.12", "gpu": "off"}
    assert browser.post("/builds", data=form).status_code == 403
    assert browser.post("/builds", data={**form, "csrf": site.browser().csrf}).status_code == 403
    problem(browser.post("/api/v1/builds", json={"project": "demo", "python": "3.12"}), 403)
    for foreign in ({"Origin": "http://localhost:9000"}, {"Sec-Fetch-Site": "same-site"}):
        assert browser.post("/builds", data={**form, "csrf": browser.csrf}, headers=foreign).status_code == 403
        assert site.client().post("/sign-in", data={"token": TOKEN}, headers=foreign).status_code == 403
    problem(site.anonymous.post("/api/v1/builds", json={}, auth=("x", TOKEN)), 401)
    assert site.admin.get("/api/v1/builds").json()["builds"] == []
    assert browser.post("/builds", data={**form, "csrf": browser.csrf}).url.path == "/builds/1"


def test_basic_credentials_neither_replace_a_session_nor_allow_cross_site_posts(site):
    browser, basic = site.browser(), ("x", TOKEN)
    assert f'value="{browser.csrf}"' in browser.get("/builds/new", auth=basic).text
    forged = site.client().post("/sign-in", data={"token": TOKEN}, auth=basic, headers={"Sec-Fetch-Site": "cross-site"})
    assert forged.status_code == 403


def test_an_empty_project_name_does_not_mean_every_project(site):
    problem(site.admin.post("/api/v1/tokens", json={"name": "ci", "role": "admin", "project": ""}), 422)


def test_an_event_stream_ends_when_its_token_is_revoked(site, monkeypatch):
    monkeypatch.setattr("wheelyard.service.api.logs._TOKEN_CHECK_SECONDS", 0)
    site.queue()
    claim, headers = site.claim(), {"Authorization": f"Bearer {site.token('reader', 'read')}"}
    with listening(site) as url, httpx.stream("GET", f"{url}/api/v1/builds/1/events", headers=headers) as stream:
        lines = stream.iter_lines()
        assert next(lines) == "event: build"
        site.admin.delete("/api/v1/tokens/reader")
        site.say(claim, "too late")
        assert "data: too late" not in list(lines)


def test_signing_out_ends_the_session_on_the_server(site):
    browser, thief = site.browser(), site.client()
    thief.cookies = dict(browser.cookies)
    assert thief.get("/tokens").status_code == 200
    browser.post("/sign-out")
    assert thief.get("/tokens").status_code == 401


@pytest.mark.parametrize(
    ("back", "expected"),
    [("/fit?a=b", "/fit?a=b"), ("//x.invalid", "/"), ("/\\x.invalid", "/"), ("https://x.invalid", "/"), ("/\t/x", "/")],
)
def test_signing_in_redirects_only_to_this_site(site, back, expected):
    response = site.client().post("/sign-in", data={"token": TOKEN, "next": back}, follow_redirects=False)
    assert response.headers["location"] == expected
    assert {"httponly", "samesite=lax"} <= set(response.headers["set-cookie"].lower().split("; "))


def test_the_sign_in_link_works_once(site):
    with site.service.db.writing() as session:
        link = make_admin_link(session, site.service.settings)
    first, second = site.client(url="http://127.0.0.1:8000"), site.client(url="http://127.0.0.1:8000")
    first.get(link)
    assert first.get("/tokens").status_code == 200
    assert second.get(link).status_code == 401
    assert second.get("/tokens").status_code == 401


def test_wrong_tokens_block_their_address_even_for_a_correct_token(site):
    guesser, stale_job = site.client(address="127.0.0.7"), site.client("expired", address="127.0.0.8")
    for number in range(MOST_WRONG_TOKENS):
        assert guesser.post("/sign-in", data={"token": f"guess {number}"}).status_code == 401
        assert stale_job.post("/sign-in", data={"token": "expired"}).status_code == 401
        assert stale_job.get(f"/sign-in/link?code={number}").status_code == 401
        assert stale_job.get("/api/v1/builds").status_code == 401
    assert guesser.post("/sign-in", data={"token": TOKEN}).status_code == 429
    refusal = site.client(TOKEN, address="127.0.0.7").get("/api/v1/builds")
    assert refusal.status_code == 429
    assert 0 < int(refusal.headers["retry-after"]) <= WRONG_TOKEN_SECONDS
    assert site.client(TOKEN, address="127.0.0.8").get("/api/v1/builds").status_code == 200


def test_a_blocked_address_is_allowed_again_after_the_window():
    clock = [0.0]
    throttle = Throttle(lambda: clock[0])
    for guess in range(MOST_WRONG_TOKENS):
        throttle.record("a", guess)
    with pytest.raises(ThrottledError):
        throttle.check("a")
    clock[0] += WRONG_TOKEN_SECONDS
    assert throttle.check("a") is None


def test_a_token_for_several_projects_reaches_those_and_no_other(tmp_path):
    site = Site(tmp_path, host="0.0.0.0")
    for name in "abc":
        site.add_project(name)
        site.queue(name)
    holder = site.client(site.token("ci", "build", project=["c", "a", "c"]))
    answers = [holder.post("/api/v1/builds", json={"project": name, "python": "3.12"}).status_code for name in "abc"]
    assert answers == [202, 422, 202]
    assert {build["project"] for build in holder.get("/api/v1/builds").json()["builds"]} == {"a", "c"}
    assert [project["name"] for project in holder.get("/api/v1/projects").json()["projects"]] == ["a", "c"]
    problem(holder.get("/metrics"), 403)
    for projects in ([], ["a", ""], ["a", "typo"]):
        problem(site.admin.post("/api/v1/tokens", json={"name": "x", "role": "read", "project": projects}), 422)

    browser = site.browser()
    browser.post("/tokens", data={"name": "typed", "role": "read", "project": "a, b", "csrf": browser.csrf})
    listed = site.admin.get("/api/v1/tokens").json()["tokens"]
    assert [(token["project"], token["projects"]) for token in listed] == [("c", ["c", "a"]), ("a", ["a", "b"])]
