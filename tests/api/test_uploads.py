import re
import ssl
from urllib.parse import urlsplit

import pytest
import trustme
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlmodel import update

from support.projects import make_wheel
from support.releases import FAILED, ask, end, release, sdist_file, set_project, wheel_file
from support.servers import FileServer, free_port
from support.service import Site, problem
from wheelyard.core.errors import InputError
from wheelyard.service.database.tables import CallRow, ProjectRow, now
from wheelyard.service.outbox.sending import send_due_calls
from wheelyard.service.projects.upload_settings import check_upload_settings, public_indexes
from wheelyard.service.uploads.sending import UPLOAD

pytestmark = pytest.mark.slow

TOKEN = "pypi-a-secret-token"
FILES = ["demo-1.0-py311-none-any.whl", "demo-1.0-py312-none-any.whl", "demo-1.0.tar.gz"]


def send(site, build_id=1):
    with site.service.db.writing() as session:
        session.exec(update(CallRow).where(CallRow.due_at > now()).values(due_at=now()))
    send_due_calls(site.service, None, UPLOAD)
    call = site.admin.get(f"/api/v1/builds/{build_id}/upload").json()["call"]
    return call["status"], call["error"]


def upload(site, build_id=1):
    return site.admin.post(f"/api/v1/builds/{build_id}/upload")


def received(server):
    return [re.search(rb'filename="(.*?)"', body)[1].decode() for _, body in server.posts]


def place(server, filename, content):
    (folder := server.folder / "simple/demo").mkdir(parents=True, exist_ok=True)
    (folder / filename).write_bytes(content)


@pytest.fixture
def released(site, server):
    """Release 1 is published, and its project uploads to `server`."""
    set_project(site, releases="whole", upload_url=f"{server.url}/", upload_token=TOKEN)
    ask(site)
    end(site, None, None, sdist=sdist_file())
    return site


def test_a_release_is_uploaded_when_it_becomes_visible_and_not_before(site, server):
    set_project(site, releases="approved", auto_upload=True, upload_url=f"{server.url}/", upload_token=TOKEN)
    ask(site)
    end(site, None, FAILED, sdist=sdist_file())
    assert problem(upload(site), 409)["code"] == "release-not-whole"
    site.admin.post("/api/v1/matrices/1/retry")
    end(site, None, sdist=sdist_file())
    assert problem(upload(site), 409)["hint"] == "Approve it first."
    planned = release(site)["upload"]
    assert ([file["filename"] for file in planned["files"]], planned["call"]) == (FILES, None)
    assert site.admin.get("/api/v1/builds/2/upload").json() == planned
    site.admin.post("/api/v1/releases/1/approve")
    assert (send(site, 2), received(server)) == (("sent", None), FILES)


def test_without_whole_releases_each_build_uploads_its_own_files(site, server):
    set_project(site, auto_upload=True, upload_url=f"{server.url}/")
    ask(site)
    end(site, None, FAILED)
    site.publish(make_wheel(site.folder, "demo", "1.1.dev1"), "branch/main")
    site.publish(make_wheel(site.folder, "demo", "1.2"), "pull/demo/7")
    assert (send(site), received(server)) == (("sent", None), FILES[:1])
    assert "Authorization" not in server.posts[0][0]
    assert [problem(upload(site, each), 409)["code"] for each in (2, 4)] == ["not-succeeded", "not-uploadable"]
    browser = site.browser()
    assert browser.post("/builds/3/upload", data={"csrf": browser.csrf}).url.path == "/builds/3"
    assert (send(site, 3)[0], received(server)[1:]) == ("sent", ["demo-1.1.dev1-py3-none-any.whl"])


def test_an_sdist_that_is_yanked_in_one_variant_is_not_uploaded_from_another(site, server):
    set_project(site, releases="whole", upload_url=f"{server.url}/", upload_variants=["cpu"])
    ask(site, ["3.12"], gpu=[False, True])
    end(site, None, None, sdist=sdist_file())
    assert site.admin.post(f"/api/v1/wheels/{site.build(1)['sdist']['id']}/yank").is_success
    assert [file["filename"] for file in release(site)["upload"]["files"]] == [FILES[1]]


def test_an_index_that_is_down_is_tried_again_and_gets_only_what_it_lacks(released, server):
    server.failures = {"/simple/demo/": 1, "/": 1}
    assert upload(released, 2).json()["build"] == 1
    for request in ("the request for the files of demo", f"the upload of {FILES[0]}"):
        status, error = send(released)
        assert (status, f"answered HTTP 503 to {request}" in error) == ("waiting", True)
    assert error in released.browser().get("/matrices/1").text
    place(server, *wheel_file("py311-none-any"))
    assert (send(released), received(server)) == (("sent", None), FILES)


def test_a_file_with_other_bytes_stops_the_upload_before_anything_is_sent(released, server):
    place(server, FILES[2], b"another sdist")
    upload(released)
    status, error = send(released)
    assert (status, server.posts) == ("failed", [])
    assert f"already has other bytes under the name {FILES[2]}" in error


@pytest.mark.parametrize(
    ("answer", "status", "said"),
    [(403, "failed", "Check the project's upload_token"), (409, "waiting", "set the project's upload_index_url")],
)
@pytest.mark.long
def test_a_refusal_of_the_index_says_what_to_check(released, server, answer, status, said):
    server.failures, server.failure_status = {"/": 1}, answer
    upload(released)
    assert (outcome := send(released))[0] == status
    assert said in outcome[1]


def test_the_token_is_never_returned_and_reaches_no_other_host(released, server, tmp_path):
    with FileServer(tmp_path / "elsewhere") as elsewhere:
        server.redirects = {"/simple/": f"{elsewhere.url}/simple/"}
        replies = [upload(released).text]
        assert (send(released)[0], elsewhere.requests) == ("sent", [])
        assert all(headers["Authorization"] for headers, _ in server.posts)

        place(elsewhere, *sdist_file())
        set_project(released, upload_index_url=elsewhere.index)
        upload(released)
        assert (send(released)[0], received(server)[3:]) == ("sent", FILES[:2])
        replies += [released.browser().get(path).text for path in ("/api/v1/projects", "/projects/demo", "/matrices/1")]

        upload(released)
        assert not set_project(released, upload_url=f"{elsewhere.url}/")["has_upload_token"]
        send_due_calls(released.service, None, UPLOAD)
        assert "upload_url has changed" in released.build(1)["calls"][0]["error"]
        assert release(released)["upload"]["call"] is None
        upload(released)
        assert (send(released)[0], received(elsewhere)) == ("sent", FILES[:2])
        seen = [headers for _, headers in elsewhere.requests] + [headers for headers, _ in elsewhere.posts]
        assert not any("Authorization" in headers for headers in seen)
    assert TOKEN not in "".join(replies)


@pytest.mark.long
def test_an_index_that_shows_no_files_gets_them_unless_its_index_url_was_given(released, server):
    server.require_login("another", "login")
    upload(released)
    assert (send(released)[0], received(server)) == ("sent", FILES)
    set_project(released, upload_index_url=server.index)
    upload(released)
    assert "HTTP 401 to the request for the files of demo" in send(released)[1]


@pytest.mark.long
def test_an_index_with_a_private_certificate_needs_the_ca_bundle(tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(bundle := tmp_path / "ca.pem")
    with FileServer(tmp_path / "index", tls=tls) as server:
        site = Site(tmp_path)
        site.add_project(upload_url=server.url, auto_upload=True)
        ask(site, ["3.11"])
        end(site, None)
        assert "set WHEELYARD_CA_BUNDLE" in send(site)[1]
        assert (send(Site(tmp_path, WHEELYARD_CA_BUNDLE=bundle))[0], received(server)) == ("sent", FILES[:1])


@pytest.mark.long
def test_an_index_that_does_not_answer_is_shown(released):
    set_project(released, upload_url=f"http://127.0.0.1:{free_port()}/")
    upload(released)
    assert send(released) == ("waiting", "127.0.0.1 could not be reached (ConnectionError).")


@pytest.mark.parametrize(
    ("wheel", "code", "only_public"),
    [
        ({"version": "1.0+cpu"}, "local-version", True),
        pytest.param({"platform": "linux_x86_64"}, "platform-tag", True, marks=pytest.mark.long),
        pytest.param(
            {"more": "Requires-Dist: x @ https://example.invalid/x.whl\n"},
            "direct-dependency",
            True,
            marks=pytest.mark.long,
        ),
        pytest.param(
            {"more": "Classifier: Private :: Do Not Upload\n"}, "private-classifier", True, marks=pytest.mark.long
        ),
        pytest.param({"more": "\nTitle\n=====\n\n`unclosed\n"}, "bad-description", True, marks=pytest.mark.long),
        pytest.param({"more": f"Summary: {'x' * 513}\n"}, "bad-metadata", True, marks=pytest.mark.long),
        pytest.param({"more": "License-Expression: MIT\n"}, "bad-metadata", False, marks=pytest.mark.long),
    ],
)
def test_what_the_index_would_refuse_is_said_and_nothing_is_queued(site, server, wheel, code, only_public):
    set_project(site, releases="whole", upload_url="pypi", upload_token=TOKEN)
    ask(site)
    end(site, None, None, **wheel)
    [finding] = release(site)["upload"]["findings"]
    assert (finding["code"], " and 1 more: " in finding["message"]) == (code, True)
    assert (problem(upload(site), 409)["detail"], site.build(1)["calls"]) == (finding["message"], [])
    set_project(site, upload_url=server.url)
    assert upload(site).is_success == only_public


@pytest.mark.long
def test_an_automatic_upload_that_would_be_refused_sends_nothing(site, server):
    set_project(site, releases="whole", auto_upload=True, upload_url=server.url)
    ask(site, ["3.12"], gpu=[False, True])
    end(site, None)
    end(site, None, code="gpu = True")
    status, error = send(site)
    assert (status, server.posts) == ("failed", [])
    assert "The variants cpu and cu129 have different files of this name" in error
    set_project(site, upload_variants=["cu129"])
    upload(site)
    assert (send(site)[0], [b"gpu = True" in body for _, body in server.posts]) == ("sent", [True])


def test_upload_settings_are_checked(site):
    def refusal(client=site.admin, status=422, **fields):
        return problem(client.patch("/api/v1/projects/demo", json=fields), status)

    assert refusal(upload_token=TOKEN)["code"] == refusal(auto_upload=True)["code"] == "no-upload-url"
    assert refusal(upload_url="ftp://index.test/")["code"] == "bad-upload-url"
    assert TOKEN not in str(refusal(upload_url=f"https://me:{TOKEN}@index.test/"))
    assert TOKEN not in str(refusal(upload_url="pypi", upload_token=f"{TOKEN}\nsecond line"))
    manager = site.client(site.token("manager", "admin", project="demo"))
    for field in ("upload_url", "upload_index_url"):
        refusal(manager, 403, **{field: "https://index.test/"})
    project = set_project(site, upload_url=" TestPyPI ", upload_token=f"{TOKEN}\r\n", auto_upload=True)
    assert project["upload_url"] == public_indexes()["testpypi"][0]
    assert set_project(site, upload_url="testpypi")["has_upload_token"]
    project = set_project(site, upload_url=None)
    assert (project["has_upload_token"], project["auto_upload"]) == (False, False)


@pytest.mark.long
def test_the_form_keeps_the_token_only_while_the_url_stays(site):
    def save(browser, **fields):
        assert "saved=upload" in str(browser.post("/projects/demo/upload", data={"csrf": browser.csrf, **fields}).url)
        project = site.admin.get("/api/v1/projects/demo").json()
        return project["has_upload_token"], project["upload_variants"]

    owner, manager = site.browser(), site.browser(site.token("manager", "admin", project="demo"))
    assert save(owner, upload_url="https://one.test/", upload_token=TOKEN) == (True, [])
    assert save(manager, upload_url="https://one.test/", upload_variants="cpu, cu129") == (True, ["cpu", "cu129"])
    moved = {"upload_url": "https://two.test/", "earlier_upload_url": "https://one.test/"}
    index = dict.fromkeys(("upload_index_url", "earlier_upload_index_url"), "https://one.test/pip/")
    assert save(owner, **moved, **index) == (False, [])
    assert site.admin.get("/api/v1/projects/demo").json()["upload_index_url"] is None


@settings(max_examples=200, derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(["http://", "https://", "a.test", "[", "]", ":", "80", "@", "/", "\\", " ", "?"])))
def test_an_upload_url_is_refused_or_has_one_plain_host(parts):
    row = ProjectRow(name="demo", source="/demo", upload_url="".join(parts))
    try:
        check_upload_settings(row, None, {"upload_url"})
    except InputError:
        return
    assert row.upload_url is None or (urlsplit(row.upload_url).hostname and not urlsplit(row.upload_url).username)
