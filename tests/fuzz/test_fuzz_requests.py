"""API bodies, queries, forms and push webhooks. No worker runs, so no address is ever visited."""

import hmac
import json
import re
from html import unescape
from urllib.parse import quote, urlencode

import pytest
from fastapi.dependencies.utils import get_flat_params
from fastapi.routing import iter_route_contexts

from support.mutation import TEXTS, mutate_bytes, mutate_text, mutate_tree
from support.projects import make_wheel
from support.service import Site
from wheelyard.service.api.examples import BY_SCHEMA

pytestmark = pytest.mark.slow

SECRET = "a-secret-of-sixteen"
SETTINGS = {"webhook_secret": SECRET, "push_branches": ["main"], "push_tags": ["v*"]}
# What the examples leave out.
MORE = {
    "BuildRequest": {"gpu": [False, True], "platform": ["linux"], "priority": 1, "commit": "a" * 40},
    "ProjectChange": {"recipe": "gcc = 9", "notify_url": "https://a.invalid/", "notify_secret": SECRET, "gpu": [True]},
    "NewProject": {"credential": {"token": "t", "username": "u"}, "release_pattern": "v*", "platforms": ["windows"]},
}
PUSH = {"ref": "refs/heads/main", "after": "a" * 40, "checkout_sha": "b" * 40, "head_commit": {"id": "b" * 40}}


@pytest.fixture
def site(tmp_path):
    running = Site(tmp_path, git_mirrors={"": f"{tmp_path}/nowhere/"})
    running.add_project("mylib", **SETTINGS)
    running.publish(make_wheel(tmp_path, "mylib", "1.0"), project="mylib")
    return running


def as_json(rng, document):
    if rng.random() < 0.1:
        return mutate_bytes(rng, json.dumps(document).encode())
    return json.dumps(mutate_tree(rng, document)).encode()


def status_of(response):
    assert response.status_code < 500, response.text
    if response.status_code >= 400 and "html" not in response.headers["content-type"]:
        assert response.json()["hint"]
        assert len(response.json()["detail"]) < 3000, response.text[:300]
    return response.status_code


def test_no_body_gives_a_server_error(fuzz, site):
    routes = [
        (method, path.format_map({"name": "mylib", "build_id": 1, "wheel_id": 1, "number": 1}), schema)
        for path, methods in site.admin.get("/openapi.json").json()["paths"].items()
        for method, route in methods.items()
        for schema in BY_SCHEMA
        if f"/{schema}'" in str(route.get("requestBody"))
    ]

    def make(rng):
        method, path, schema = rng.choice(routes)
        body = BY_SCHEMA[schema] | MORE.get(schema, {})
        return method, path, as_json(rng, body | {"name": f"n{rng.random()}"} if "name" in body else body)

    def send(request):
        method, path, body = request
        return status_of(site.admin.request(method, path, content=body, headers={"Content-Type": "application/json"}))

    assert len(routes) >= 6
    assert fuzz(make, send, 60).keys() >= {200, 422}
    for page in ("/api/v1/projects", "/api/v1/builds", "/api/v1/tokens", "/api/v1/wheels", "/", "/projects/mylib"):
        assert site.admin.get(page).status_code == 200


def test_no_query_gives_a_server_error(fuzz, site):
    usual = {"name": "mylib", "distribution": "mylib", "project": "mylib", "python": "3.12", "variant": "cpu"}
    routes = [
        (
            route.path_format,
            sorted({*route.param_convertors, *(field.alias for field in get_flat_params(route.dependant))}),
        )
        for route in iter_route_contexts(site.app.routes)
        if "GET" in (route.methods or ())
    ]

    def make(rng):
        path, names = rng.choice(routes)
        values = {name: usual.get(name, "1") for name in names if f"{{{name}}}" in path or rng.random() < 0.4}
        for name in rng.sample(sorted(values), min(len(values), rng.choice([1, 2]))):
            values[name] = rng.choice([mutate_text(rng, values[name]), rng.choice(TEXTS)])
        values = {name: quote(value, safe="", errors="surrogatepass")[:25_000] for name, value in values.items()}
        query = "&".join(f"{name}={value}" for name, value in values.items() if f"{{{name}}}" not in path)
        return f"{path.format_map(values)}?{query}"

    assert len(routes) > 30
    assert fuzz(make, lambda url: status_of(site.admin.get(url)), 60).keys() >= {200, 404, 422}


def test_no_form_gives_a_server_error(fuzz, site):
    browser, forms = site.browser(), {}
    for page in ("/projects", "/projects/mylib", "/builds/new", "/builds/1", "/tokens", "/wheels/1", "/fit"):
        for opening, inside in re.findall(r"(?s)<form([^>]*\bpost\b[^>]*)>(.*?)</form>", browser.get(page).text):
            action = re.search(r'action="([^"#]*)', opening)
            fields = re.findall(r'<(?:input|select|textarea)[^>]*? name="(\w+)"(?:[^>]*? value="([^"]*)")?', inside)
            forms[action[1] if action else page] = {name: unescape(value) or "mylib" for name, value in fields}
    del forms["/sign-out"]

    def make(rng):
        action, fields = rng.choice(sorted(forms.items()))
        if names := sorted(fields.keys() - {"csrf"}):
            name = rng.choice(names)
            fields = {key: value for key, value in fields.items() if value != "mylib" or rng.random() < 0.6}
            fields |= {name: rng.choice([mutate_text(rng, forms[action][name]), rng.choice(TEXTS)])}
        return action, urlencode(fields, errors="surrogatepass")

    def send(form):
        kind = {"Content-Type": "application/x-www-form-urlencoded"}
        return status_of(browser.post(form[0], content=form[1], headers=kind, follow_redirects=False))

    assert len(forms) >= 5
    assert fuzz(make, send, 25).keys() >= {303, 422}


def test_no_signed_push_gives_a_server_error(fuzz, site):
    def make(rng):
        body, kind = as_json(rng, PUSH | rng.choice([{}, {"ref": "refs/tags/v1"}])), "application/json"
        if rng.random() < 0.3:
            body, kind = urlencode({"payload": body}).encode(), "application/x-www-form-urlencoded"
            body = mutate_bytes(rng, body) if rng.random() < 0.3 else body
        delivery = quote(mutate_text(rng, f"{rng.random()}"), errors="replace")
        return rng.choice(["github", "gitea", "gitlab"]), body, kind, delivery

    def send(push):
        forge, body, kind, delivery = push
        digest = hmac.digest(SECRET.encode(), body, "sha256").hex()
        headers = {"X-Hub-Signature-256": f"sha256={digest}", "X-Gitea-Signature": digest, "X-Gitlab-Token": SECRET}
        headers |= {"X-GitHub-Event": "push", "X-Gitea-Event": "push", "X-Gitlab-Event": "Push Hook"}
        headers |= dict.fromkeys(["X-GitHub-Delivery", "X-Gitea-Delivery", "Idempotency-Key"], delivery)
        path = f"/api/v1/projects/mylib/webhooks/{forge}"
        return status_of(site.anonymous.post(path, content=body, headers=headers | {"Content-Type": kind}))

    assert fuzz(make, send, 30).keys() >= {200, 202, 422}
