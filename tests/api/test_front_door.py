import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.projects import make_wheel
from support.service import Site, problem
from support.stack import TOKEN
from wheelyard.core.limits import DEEPEST_JSON, LARGEST_BODY, LARGEST_HEADERS, LARGEST_MATRIX, LARGEST_RECIPE
from wheelyard.service.api.write_rate import WriteRate

pytestmark = pytest.mark.slow

FORWARDED = {"X-Forwarded-Host": "wheels.example.org", "X-Forwarded-Proto": "https", "X-Forwarded-Prefix": "/yard"}
PAGES = [
    "/",
    "/builds/new",
    "/builds/1",
    "/artifacts",
    "/artifacts/demo",
    "/wheels/1",
    "/fit",
    "/projects",
    "/projects/demo",
    "/overview",
    "/tokens",
    "/docs",
]


def with_a_wheel(tmp_path, **settings):
    site = Site(tmp_path, **settings)
    site.add_project(source=tmp_path)
    site.publish(make_wheel(tmp_path, "demo", "1.0"))
    return site


@pytest.mark.parametrize(
    ("settings", "headers", "base"),
    [
        ({"host_names": "wheels.example.org"}, FORWARDED, "https://wheels.example.org/yard"),
        ({"public_url": "https://wheels.example.org/yard/"}, {}, "https://wheels.example.org/yard"),
        ({"host": "0.0.0.0"}, {"Host": "192.0.2.7:8000"}, "http://192.0.2.7:8000"),
        ({}, {"Host": "[2001:db8::1]:81"}, "http://[2001:db8::1]:81"),
    ],
)
def test_every_link_is_right_however_the_site_is_reached(tmp_path, settings, headers, base):
    site = with_a_wheel(tmp_path, **settings)
    prefix = "/yard" if base.endswith("/yard") else ""
    for passed_on in {"", prefix}:
        build = site.admin.get(f"{passed_on}/api/v1/builds/1", headers=headers).json()
        assert build["index_url"] == f"{base}/simple/"
        assert build["wheels"][0]["url"].partition("/files/")[0] == base
        assert site.admin.get(f"{passed_on}/static/site.css", headers=headers).status_code == 200
    for page in PAGES:
        links = re.findall(r'(?:href|src|action|data-url)="([^"#?][^"]*)"', site.admin.get(page, headers=headers).text)
        assert [link for link in links if not link.startswith((f"{prefix}/", f"{base}/"))] == []
        assert len(links) > 5
    assert (
        site.admin.get("/simple/demo", headers=headers, follow_redirects=False).headers["location"]
        == f"{base}/simple/demo/"
    )
    assert site.admin.get("/openapi.json", headers=headers).json()["servers"] == [{"url": base}]
    signed_in = site.client().post("/sign-in", data={"token": TOKEN}, headers=headers, follow_redirects=False)
    assert signed_in.headers["location"] == f"{prefix}/"
    assert ("Secure" in signed_in.headers["set-cookie"]) == ("https" in base)
    # A proxied or remote request needs a token, even if the service listens on loopback.
    problem(site.anonymous.get("/api/v1/builds", headers=headers), 401)


@pytest.mark.parametrize("passed_on", ["", "/wheels"])
def test_a_prefix_may_be_one_of_our_own_paths(tmp_path, passed_on):
    site = with_a_wheel(tmp_path, public_url="https://example.org/wheels")
    assert [site.admin.get(passed_on + page).status_code for page in ("/", "/wheels/1", "/builds/1")] == [200] * 3


@pytest.mark.parametrize("header", ["X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP", "Forwarded"])
def test_a_proxied_request_does_not_count_as_local(site, header):
    problem(site.anonymous.get("/api/v1/projects", headers={header: "127.0.0.1"}), 401)


def test_oversized_values_give_client_errors(site):
    site.add_project("a-long-one", "/" + "x" * 300)
    problem(site.admin.get("/api/v1/projects/a-long-one/refs"), 422)
    assert site.admin.get("/builds/new").status_code == 200
    assert site.admin.get("/builds/" + "9" * 5000).is_client_error


@pytest.mark.parametrize(
    "source", ["https://host/a.tar.gz?private_token=SECRET", "ssh://git:SECRET@host/a", "https://me:SECRET/x@host/a"]
)
def test_a_secret_in_a_source_is_refused_and_not_echoed(site, source):
    assert "SECRET" not in str(problem(site.admin.post("/api/v1/projects", json={"name": "a", "source": source}), 422))


def test_forwarded_headers_from_an_untrusted_address_are_ignored(tmp_path):
    site = with_a_wheel(tmp_path, host_names="wheels.example.org")
    build = site.client(TOKEN, address="192.0.2.9").get("/api/v1/builds/1", headers=FORWARDED).json()
    assert build["index_url"] == "http://localhost:8000/simple/"


@pytest.mark.parametrize(
    "host", ["rebound.example.org", "localhost.example.org", "localhost/x", "[localhost]", "127.0.0.1:99999"]
)
def test_a_foreign_host_name_is_refused(site, host):
    assert problem(site.admin.get("/", headers={"Host": host}), 400)["code"] == "unknown-host"


def test_every_answer_carries_the_security_headers(site):
    for path in ("/", "/api/v1/builds", "/missing", "/static/site.js"):
        headers = site.anonymous.get(path).headers
        assert "script-src 'self';" in headers["content-security-policy"]
        assert headers["x-content-type-options"] == "nosniff"


def test_body_recipe_and_matrix_size_limits_are_exact(site):
    body, kind = json.dumps({"project": "demo", "python": "3.12"}).encode(), {"Content-Type": "application/json"}
    assert site.admin.post("/api/v1/builds", content=body.ljust(LARGEST_BODY), headers=kind).status_code == 202
    for content in (body.ljust(LARGEST_BODY + 1), iter([body, b" " * LARGEST_BODY])):
        assert (
            problem(site.admin.post("/api/v1/builds", content=content, headers=kind), 413)["code"]
            == "request-too-large"
        )
    assert site.admin.patch("/api/v1/projects/demo", json={"recipe": "#" * LARGEST_RECIPE}).status_code == 200
    problem(site.admin.patch("/api/v1/projects/demo", json={"recipe": "#" * (LARGEST_RECIPE + 1)}), 413)
    huge = {"project": "demo", "python": ["3.12"] * (LARGEST_MATRIX + 1)}
    assert problem(site.admin.post("/api/v1/builds", json=huge), 422)["code"] == "matrix-too-large"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_nesting_of_a_body_is_limited(site, encoding):
    def detail(depth):
        body = f'{{"project": "demo", "ref": "\\"{"]" * 9}", "python": {"[" * (depth - 1)}{"]" * (depth - 1)}}}'
        kind = {"Content-Type": "application/json"}
        return problem(site.admin.post("/api/v1/builds", content=body.encode(encoding), headers=kind), 422)["detail"]

    assert "must be text" in detail(DEEPEST_JSON)
    for depth in (DEEPEST_JSON + 1, 980, 100_000):
        assert "nested more than 100 levels deep" in detail(depth)


def test_a_body_in_a_windows_code_page_is_refused_with_the_cause(site):
    body, kind = '{"recipe": "# Ren\u00e9"}'.encode("cp1252"), {"Content-Type": "application/json"}
    refusal = problem(site.admin.patch("/api/v1/projects/demo", content=body, headers=kind), 400)
    assert refusal["detail"] == "The body is not UTF-8 at byte 17."


def test_the_size_of_the_headers_is_limited(site):
    assert site.admin.get("/api/v1/builds", headers={"Cookie": "a" * (LARGEST_HEADERS - 500)}).status_code == 200
    refusal = site.admin.get("/api/v1/builds", headers={"Cookie": "a" * LARGEST_HEADERS})
    assert "larger than 64 KiB" in problem(refusal, 431)["detail"]


def test_a_client_that_writes_too_often_is_refused_alone(tmp_path):
    site, body = Site(tmp_path, writes_per_minute=3), {"project": "demo", "python": "3.12"}
    site.add_project()
    neighbour = site.client(site.token("ci", "build"))
    site.queue()
    refusal = site.admin.post("/api/v1/builds", json=body)
    assert "over 3 write requests" in problem(refusal, 429)["detail"]
    assert 0 < int(refusal.headers["retry-after"]) <= 60
    assert neighbour.post("/api/v1/builds", json=body).status_code == 202
    assert len(site.admin.get("/api/v1/builds").json()["builds"]) == 2


def test_the_rate_of_writes_is_counted_anew_each_minute():
    rate, request = WriteRate(1, iter([0, 59, 60]).__next__), {"method": "POST", "path": "/", "headers": []}
    assert [bool(rate.check(request)) for _ in range(3)] == [False, True, False]


def test_a_post_repeated_with_its_idempotency_key_runs_once(site):
    body, key = {"project": "demo", "python": ["3.9", "3.10"]}, {"Idempotency-Key": "k"}
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: site.admin.post("/api/v1/builds", json=body, headers=key), range(6)))
    assert {(answer.status_code, answer.text) for answer in answers} == {(202, answers[0].text)}
    assert len(site.admin.get("/api/v1/builds").json()["builds"]) == 2
    changed = site.admin.post("/api/v1/builds", json={**body, "ref": "x"}, headers=key)
    assert problem(changed, 422)["code"] == "idempotency-key-reused"
    someone_else = site.client(site.token("ci", "build")).post("/api/v1/builds", json=body, headers=key)
    assert someone_else.json()["builds"][0]["id"] == 3
    new = {"name": "two", "source": "/srv/two"}
    assert [
        site.admin.post("/api/v1/projects", json=new, headers={"Idempotency-Key": "p"}).status_code for _ in "ab"
    ] == [201, 201]
