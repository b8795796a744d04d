import hashlib
import json
import os
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urljoin

import httpx
import pypi_simple
import pytest

from support.commands import pip, run, uv
from support.projects import make_wheel, write
from support.servers import FileHandler, FileServer, free_port
from support.service import Site, listening, problem
from support.stack import TOKEN
from wheelyard.service.api.index import pages, upstream_client

pytestmark = pytest.mark.slow

INDEXES = ("/simple/", "/index/release/cu129/simple/", "/index/branch/any/cpu/simple/")


@pytest.fixture
def start(tmp_path, server):
    """Starts a server whose project `demo` has published demo 1.0, with a higher version upstream."""
    server.require_login("up", "secret")
    server.add_wheel("demo", "99.0")
    server.add_wheel("dep", "1.0", depends=["inner"])
    server.add_wheel("inner", "2.0")

    def begin(**settings):
        site = Site(tmp_path, **{"python_index": login(server), "pass_on_names": True} | settings)
        site.add_project()
        site.publish(make_wheel(tmp_path, "demo", "1.0", depends=["dep"]))
        site.url = stack.enter_context(listening(site))
        site.http = stack.enter_context(httpx.Client(base_url=site.url, auth=("__token__", TOKEN), timeout=60))
        return site

    with ExitStack() as stack:
        yield begin


def login(server):
    return server.index.replace("://", "://up:secret@")


def links(site, path):
    page = site.http.get(path, headers={"Accept": pages.JSON})
    assert page.status_code in (200, 404), page.text
    files = page.json().get("files", [])
    return {file["filename"]: urljoin(site.url + path, file["url"]) for file in files}


def asked(server, name):
    return [path for path, _ in server.requests if f"/{name}/" in path]


def installed(python):
    return run(python, "-B", "-c", "import demo, dep, inner; print(demo.version, dep.version, inner.version)")


def without_index_variables():
    return {name: value for name, value in os.environ.items() if not name.startswith(("UV_", "PIP_", "POETRY_"))}


def with_pip(python, *options):
    pip(python, "--isolated", "--disable-pip-version-check", "install", "--no-cache-dir", *options)


def with_uv(python, *options):
    uv("pip", "install", "--no-config", "--no-cache", "--python", python, *options, env=without_index_variables())


@pytest.mark.parametrize("install", [with_pip, with_uv])
def test_the_index_alone_installs_a_package_and_its_dependencies(start, server, host_venv, install):
    site = start(host="0.0.0.0")
    install(host_venv, "--index-url", site.url.replace("://", f"://__token__:{TOKEN}@") + "/simple/", "demo")
    assert installed(host_venv) == "1.0 1.0 2.0"
    assert not asked(server, "demo")
    assert {headers["Authorization"] for _, headers in server.requests} == {server.password}
    assert all(headers["User-Agent"].startswith("wheelyard/") for _, headers in server.requests)


@pytest.mark.long
def test_poetry_installs_a_package_and_its_dependencies(start, server, host_venv, tmp_path):
    run(sys.executable, "-m", "venv", tmp_path / "poetry")
    pip(tmp_path / "poetry/bin/python", "install", "poetry")
    site = start(host="0.0.0.0")
    project = f"""
        [project]
        name = "app"
        version = "1"
        requires-python = ">=3.9"
        dependencies = ["demo"]
        [tool.poetry]
        package-mode = false
        [[tool.poetry.source]]
        name = "yard"
        url = "{site.url}/simple/"
    """
    own = {"HTTP_BASIC_YARD_USERNAME": "__token__", "HTTP_BASIC_YARD_PASSWORD": TOKEN, "KEYRING_ENABLED": "false"}
    own |= {f"{name}_DIR": str(tmp_path / name) for name in ("CACHE", "CONFIG", "DATA")}
    env = without_index_variables() | {f"POETRY_{name}": value for name, value in own.items()}
    folder = write(tmp_path / "app", {"pyproject.toml": project})
    run(tmp_path / "poetry/bin/poetry", "install", cwd=folder, env=env | {"VIRTUAL_ENV": str(host_venv.parents[1])})
    assert installed(host_venv) == "1.0 1.0 2.0"
    assert not asked(server, "demo")
    assert "secret" not in (folder / "poetry.lock").read_text()


@pytest.mark.long
@pytest.mark.parametrize("install", [with_pip, with_uv])
def test_it_still_works_as_an_extra_index_with_no_internet(start, server, host_venv, monkeypatch, install):
    monkeypatch.setattr(pypi_simple, "PYPI_SIMPLE_ENDPOINT", f"http://127.0.0.1:{free_port()}/simple/")
    site = start(python_index=None)
    assert problem(site.http.get("/simple/dep/"), 404)["code"] == "upstream-down"
    install(host_venv, "--index-url", login(server), "--extra-index-url", f"{site.url}/simple/", "demo<2")
    assert installed(host_venv) == "1.0 1.0 2.0"


def test_an_owned_name_is_never_passed_on(start, server, tmp_path):
    site = start()
    site.add_project("Not_Yet")
    site.add_project("other")
    site.publish(make_wheel(tmp_path, "on_branch", "1.0"), "branch/dev", project="other")
    for name in ("not_yet", "on_branch"):
        make_wheel(server.folder / "simple" / name.replace("_", "-"), name, "99.0")
    site.admin.post("/api/v1/wheels/1/yank")
    site.http.follow_redirects = True
    for index in INDEXES:
        assert list(links(site, f"{index}Dep/")) == ["dep-1.0-py3-none-any.whl"]
        offered = [file for name in ("demo", "DEMO", "not.yet", "On_Branch") for file in links(site, f"{index}{name}/")]
        assert offered == ["demo-1.0-py3-none-any.whl"] * 2 * (index == "/simple/")
    problem(site.http.get("/files/upstream/demo/-/demo-99.0-py3-none-any.whl"), 404)
    problem(site.http.get("/files/upstream/Demo/-/demo-99.0-py3-none-any.whl"), 404)
    assert {path for path, _ in server.requests} == {"/simple/dep/"}


def test_a_reader_of_another_project_gets_nothing_for_an_owned_name(start, server):
    site = start(host="0.0.0.0")
    site.add_project("other")
    site.http.auth = ("__token__", site.token("reader", "read", project="other"))
    assert not links(site, "/simple/demo/")
    assert links(site, "/simple/dep/")
    problem(site.http.get("/simple/dep/", auth=None), 401)
    assert not asked(server, "demo")


def test_a_first_publish_ends_the_passing_on_even_during_a_request(start, server, tmp_path, monkeypatch):
    site = start()
    [url] = links(site, "/simple/dep/").values()
    assert site.http.get(url).is_success
    answer = FileHandler.do_GET

    def publish_and_answer(handler):
        site.publish(make_wheel(tmp_path, "dep", "0.1"), "branch/dev")
        answer(handler)

    monkeypatch.setattr(FileHandler, "do_GET", publish_and_answer)
    assert not links(site, "/simple/dep/")
    problem(site.http.get(url), 404)


def test_a_page_keeps_its_facts_and_offers_only_its_own_files(start, server, tmp_path):
    with FileServer(tmp_path / "files") as elsewhere:
        wheel = elsewhere.add_wheel("rich", "1.0+a")
        write(wheel.parent, {f"{wheel.name}.metadata": "Name: rich"})
        sha256, url = hashlib.sha256(wheel.read_bytes()).hexdigest(), f"{elsewhere.index}/rich/{wheel.name}"
        facts = 'data-requires-python="&gt;=3.9" data-yanked="&lt;b&gt;" data-core-metadata="true"'
        page = f'<a href="{url}#sha256={sha256}" {facts}>{wheel.name}</a>'
        page += '<a href="../demo/demo-99.0-py3-none-any.whl">demo-99.0-py3-none-any.whl</a>'
        write(server.folder, {"simple/rich/index.html": page})
        site = start()
        as_html, as_json = (site.http.get("/simple/rich/", headers={"Accept": kind}) for kind in ("*/*", pages.JSON))
        assert not any(text in as_html.text + as_json.text for text in ("secret", "127.0.0.1", "<b></a>"))
        [first] = pypi_simple.ProjectPage.from_html("rich", as_html.text, str(as_html.url)).packages
        [second] = pypi_simple.ProjectPage.from_json_data(as_json.json(), str(as_json.url)).packages
        for file in (first, second):
            assert (file.digests, file.requires_python, file.yanked_reason) == ({"sha256": sha256}, ">=3.9", "<b>")
            assert file.has_metadata
            assert site.http.get(file.url).content == wheel.read_bytes()
            assert site.http.get(file.metadata_url).text == "Name: rich"
        assert site.http.head(first.url).headers["content-length"] == str(wheel.stat().st_size)
        for unlisted in ("demo-99.0-py3-none-any.whl", "index.html"):
            problem(site.http.get(f"/files/upstream/rich/-/{unlisted}"), 404)
        assert not any("Authorization" in headers for _, headers in elsewhere.requests)


def test_a_json_page_and_a_redirect_to_another_host(start, server, tmp_path, monkeypatch):
    monkeypatch.setattr(FileHandler, "guess_type", lambda *_: pages.JSON)
    with FileServer(tmp_path / "files") as elsewhere:
        wheel = elsewhere.add_wheel("new", "1.0")
        server.redirects["/moved/"] = f"{elsewhere.index}/new/"
        facts = {"filename": wheel.name, "hashes": {}, "size": 7, "upload-time": "2024-05-01T12:00:00.000000Z"}
        page = {"meta": {"api-version": "1.1"}, "name": "new", "files": [facts | {"url": f"/moved/{wheel.name}"}]}
        write(server.folder, {"simple/new/index.html": json.dumps(page), "simple/broken/index.html": "[1]"})
        site = start()
        [file] = site.http.get("/simple/new/", headers={"Accept": pages.JSON}).json()["files"]
        assert facts.items() <= file.items()
        assert site.http.get(links(site, "/simple/new/")[wheel.name]).content == wheel.read_bytes()
        assert not any("Authorization" in headers for _, headers in elsewhere.requests)
        assert "not an index page" in problem(site.http.get("/simple/broken/"), 502)["detail"]


def test_several_upstreams_follow_the_rule_of_builds(start, server, tmp_path, caplog):
    with FileServer(tmp_path / "first") as first, FileServer(tmp_path / "tied") as tied:
        first.add_wheel("dep", "0.5")
        tied.require_login("tied", "hidden")
        wheel = tied.add_wheel("acme", "0.1")
        server.add_wheel("acme2", "9.0")
        site = start(upstream_indexes=f"{first.index}, acme*={tied.index.replace('://', '://tied:hidden@')}")
        assert list(links(site, "/simple/dep/")) == ["dep-0.5-py3-none-any.whl"]
        assert site.http.get(links(site, "/simple/acme/")[wheel.name]).content == wheel.read_bytes()
        assert not links(site, "/simple/acme2/")
        for status, answer in ((403, 502), (503, 504)):
            first.failures, first.failure_status = {"/simple/inner/": 1}, status
            assert f"answered HTTP {status}" in problem(site.http.get("/simple/inner/"), answer)["detail"]
        assert not server.requests
        assert links(site, "/simple/inner/")


def test_with_upstream_down_own_names_are_served(start, caplog):
    site = start(python_index=f"http://up:secret@127.0.0.1:{free_port()}/simple")
    refusal = problem(site.http.get("/simple/dep/"), 504)
    assert "cannot be reached" in refusal["detail"]
    assert "secret" not in str(refusal) + caplog.text
    assert site.http.get(*links(site, "/simple/demo/").values()).is_success


def test_a_silent_upstream_holds_no_threads(start, monkeypatch):
    monkeypatch.setattr(upstream_client, "PASSED_PAGE_SECONDS", 3)
    with socket.create_server(("127.0.0.1", 0), backlog=100) as silent, ThreadPoolExecutor(60) as pool:
        site = start(python_index=f"http://127.0.0.1:{silent.getsockname()[1]}/simple")
        waiting = [pool.submit(site.http.get, f"/simple/name{number}/") for number in range(60)]
        held = [silent.accept()[0] for _ in range(upstream_client.MOST_PASSED_PAGES)]
        assert links(site, "/simple/demo/")
        assert not any(each.done() for each in waiting)
        assert all("sent no page" in problem(each.result(), 504)["detail"] for each in waiting)
        for connection in held:
            connection.close()


@pytest.mark.long
def test_waiting_behind_pages_that_are_slow_to_parse_is_no_sign_that_upstream_is_down(start, server, monkeypatch):
    read_files, names = upstream_client.read_files, [f"name{number}" for number in range(12)]
    monkeypatch.setattr(upstream_client, "read_files", lambda *page: time.sleep(0.5) or read_files(*page))
    monkeypatch.setattr(upstream_client, "PASSED_PAGE_SECONDS", 4)
    monkeypatch.setattr(upstream_client, "MOST_PASSED_PAGES", 1)
    for name in names:
        server.add_wheel(name, "1.0")
    site = start()
    with ThreadPoolExecutor(len(names)) as pool:
        assert all(pool.map(lambda name: links(site, f"/simple/{name}/"), names))


def test_a_page_past_the_limit_is_refused(start, monkeypatch):
    monkeypatch.setattr(upstream_client, "LARGEST_PASSED_PAGE", 10)
    assert "larger than" in problem(start().http.get("/simple/dep/"), 502)["detail"]


def test_a_server_that_is_its_own_upstream_gives_up(start, server):
    server.password = None
    site = start()
    server.redirects["/simple/"] = f"{site.url}/simple/"
    assert not links(site, "/simple/dep/")
    assert len(server.requests) == 3


def test_an_admin_can_turn_it_off(start, server):
    site = start(pass_on_names=False)
    assert not links(site, "/simple/dep/")
    problem(site.http.get("/files/upstream/dep/-/dep-1.0-py3-none-any.whl"), 404)
    assert not server.requests
