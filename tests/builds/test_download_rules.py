"""What a real sandbox can and cannot get through the download proxy, and what later builds are given."""

import json
import random
import signal
import threading
from urllib.parse import quote

import pytest

from support.commands import PATIENCE_SECONDS
from support.download_servers import DownloadServer, first_half, trusted_bundle
from support.projects import commit, scripted_project, write
from support.servers import free_port

pytestmark = pytest.mark.sandbox

ASK = """
import urllib.error, urllib.request
def ask(url, method="GET", data=None, headers={}):
    try:
        return urllib.request.urlopen(urllib.request.Request(url, data, headers, method=method)).read()
    except urllib.error.HTTPError as error:
        return b"HTTP %d" % error.code
"""


@pytest.fixture
def origin(tmp_path, wheelyard):
    wheelyard.settings["ca_bundle"] = trusted_bundle(tmp_path)
    with DownloadServer(tmp_path / "origin") as running:
        yield running


@pytest.fixture
def other(tmp_path):
    with DownloadServer(tmp_path / "other") as running:
        yield running


def fetching(folder, *urls, **options):
    lines = [f"files[{url.rpartition('/')[2]!r}] = urllib.request.urlopen({url!r}).read()" for url in urls]
    return scripted_project(folder, "\n".join(["import urllib.request", *lines]), **options)


def test_only_reads_from_allowed_hosts_pass(wheelyard, tmp_path, origin, other, each_sandbox):
    url, elsewhere = origin.add("a.txt", "content"), other.add("a.txt", "private")
    origin.add("новый", "not ASCII")
    origin.redirects["/moved/"] = f"{other.url}/"
    pushed = origin.add_repository(commit(write(tmp_path / "dep", {"x": ""})) and tmp_path / "dep", "dep.git")
    secrets = {"Authorization": "Bearer s3", "Cookie": "id=s3", "X-Api-Key": "s3", "User-Agent": "s3", "Referer": "s3"}
    script = f"""{ASK}
import socket
answers = {{
    "with secrets": ask({url!r}, headers={secrets!r}),
    "missing": ask("{origin.url}/absent"),
    "other port": ask({elsewhere!r}),
    "redirect": ask("{origin.url}/moved/a.txt"),
    "post": ask("{url}?post", "POST", b"s3" * 500_000),
    "put": ask("{url}?put", "PUT", b"s3"),
    "delete": ask("{url}?delete", "DELETE"),
    "get with a body": ask("{url}?body", "GET", b"s3"),
    "token": ask("{url}?token=s3"),
    "name of loopback": ask("https://127.1:{other.port}/a.txt"),
}}
files["answers"] = json.dumps({{name: answer.decode() for name, answer in answers.items()}})
assert subprocess.run("git clone -q {pushed} dep && git -C dep push -q origin HEAD:new", shell=True).returncode == 128
with socket.create_connection(("127.0.0.1", 3128)) as proxy:
    proxy.sendall("GET {origin.url}/новый HTTP/1.0\\r\\n\\r\\n".encode())
    assert proxy.makefile().read().endswith("not ASCII")
with socket.socket() as direct:
    assert direct.connect_ex(("127.0.0.1", {origin.port})) != 0
"""
    hosts = ["--allow-host", f"{origin.host},127.1"]
    outcome = wheelyard.build(scripted_project(tmp_path / "app", script), *hosts, sandbox=each_sandbox)

    answers = json.loads(outcome.member("answers"))
    assert (answers.pop("with secrets"), answers.pop("missing")) == ("content", "HTTP 404")
    assert answers == dict.fromkeys(answers, "HTTP 403")
    assert (other.requests, origin.posts) == ([], [])
    asked = [path for path in origin.paths if not path.startswith("/dep.git")]
    assert asked == ["/a.txt", "/absent", "/moved/a.txt", quote("/новый")]
    assert not any("receive-pack" in path or "s3" in headers.values() for path, headers in origin.requests)
    assert not {"Authorization", "Cookie", "X-Api-Key", "Referer"} & {*origin.requests[0][1]}
    assert [each["url"] for each in outcome.lock["inputs"]["downloads"]] == [origin.url + asked[-1], url, pushed]
    warned = outcome.findings["warning not-downloaded"]
    assert all(words in warned for words in (elsewhere, "redirects", "with PUT", "credential", "own machine"))
    assert "token=s3" not in outcome.stdout
    assert sum(each["status"] == "refused" for each in outcome.build["downloads"]) == 9
    assert outcome.build["hermetic"] is True


def test_a_build_reaches_a_server_of_its_own(wheelyard, tmp_path):
    script = f"""{ASK}
import http.client, http.server, threading
class Echo(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(" ".join([self.command, self.path, self.headers["Cookie"] or "", str(len(body))]).encode())
    do_PUT = do_GET
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Echo)
threading.Thread(target=server.serve_forever, daemon=True).start()
answers = [
    ask("http://localhost:%d/a%%2Fb?c" % server.server_port, headers={{"Cookie": "id"}}),
    ask("http://127.0.0.1:%d/" % server.server_port, "PUT", b"x" * 100_000),
]
tunnel = http.client.HTTPConnection(os.environ["https_proxy"].removeprefix("http://"))
tunnel.set_tunnel("localhost", server.server_port)
tunnel.request("GET", "/tunnel")
files["answers"] = b",".join([*answers, tunnel.getresponse().read()])
"""
    outcome = wheelyard.build(scripted_project(tmp_path / "app", script))
    assert (outcome.member("answers"), outcome.warnings) == (b"GET /a%2Fb?c id 0,PUT /  100000,GET /tunnel  0", [])


@pytest.mark.long
def test_a_page_that_redirects_keeps_its_relative_links(wheelyard, tmp_path, origin, other):
    for server, folder in ((origin, "new"), (other, "copies/listed")):
        server.add(f"{folder}/a.txt", folder)
    origin.redirects["/old/"] = "/new/"
    other.require_login("team", "hunter2")
    script = f"""
import urllib.parse, urllib.request
for name, url in (("moved", "{origin.url}/old/"), ("no slash", "{origin.url}/mirrored/listed")):
    link = urllib.parse.urljoin(urllib.request.urlopen(url).url, "a.txt")
    files[name] = urllib.request.urlopen(link).read()
files["file"] = urllib.request.urlopen("{origin.url}/old/a.txt").url
"""
    mirrors = f"{origin.url}/mirrored/=https://team:hunter2@{other.host}/copies/"
    project = scripted_project(tmp_path / "app", script)
    outcome = wheelyard.build(project, "--allow-host", origin.host, "--verify", download_mirrors=mirrors)
    assert outcome.error is None
    assert (outcome.member("moved"), outcome.member("no slash")) == (b"new", b"copies/listed")
    assert outcome.member("file").decode() == f"{origin.url}/old/a.txt"
    assert other.host not in json.dumps(outcome.lock)


def test_a_repository_cannot_allow_a_host_and_the_refusal_says_who_can(wheelyard, tmp_path, origin, other):
    url, hosts = origin.add("a.txt", "content"), f'download-hosts = "{origin.host}"\n'
    recipe = f'{hosts}[[overrides]]\npython = ">=3"\n{hosts}'
    project = fetching(tmp_path / "app", url, recipe=recipe)
    for options, reason in (((), "no host is allowed"), (("--allow-host", other.host), "is not an allowed host")):
        refused = wheelyard.build(project, *options)
        assert (refused.code, refused.error["code"], origin.requests) == (1, "needs-network", [])
        assert url in refused.error["message"]
        assert reason in refused.error["message"]
        assert f"--allow-host {origin.host}" in refused.error["hint"]
        assert "`download-hosts` is ignored" in refused.findings["warning not-honoured"]

    write(tmp_path, {"admin.toml": refused.build["diagnosis"]["recipe"]})
    assert wheelyard.build(project, "--recipe", "admin.toml").member("a.txt") == b"content"


def test_broken_transfers_and_a_dead_mirror_end_in_the_same_wheel(wheelyard, tmp_path, origin, other):
    content = random.Random(3).randbytes(3 << 20)
    project = fetching(tmp_path / "app", origin.add("big.bin", content))
    origin.part_to_send = first_half
    resumed = wheelyard.build(project, "--allow-host", origin.host)
    assert (resumed.member("big.bin"), resumed.warnings) == (content, [])
    assert len(origin.sent) > 20

    other.add("copies/big.bin", content)
    other.content_type, asked_before = "text/plain", len(origin.requests)
    mirrors = f"{origin.url}/=https://127.0.0.1:{free_port()}/,{origin.url}/={other.url}/copies/"
    hosts = ["--allow-host", origin.host, "--allow-host", "unused.test"]
    mirrored = wheelyard.build(project, *hosts, download_mirrors=mirrors, data=tmp_path / "other-data")
    assert (mirrored.sha256, mirrored.build["lock_digest"]) == (resumed.sha256, resumed.build["lock_digest"])
    assert (len(origin.requests), other.paths) == (asked_before, ["/copies/big.bin"])


@pytest.mark.long
def test_later_builds_fetch_only_what_is_new_until_they_are_refreshed(wheelyard, tmp_path, origin):
    old, new, allow = origin.add("a.txt", "first"), origin.add("b.txt", "new"), ("--allow-host", origin.host)
    first = wheelyard.build(fetching(tmp_path / "app", old), *allow)
    origin.add("a.txt", "second")
    again = wheelyard.build(tmp_path / "app", *allow)
    assert (again.sha256, again.build["reused"], again.build["downloads"][0]["status"]) == (
        first.sha256,
        True,
        "replayed",
    )

    later = wheelyard.build(fetching(tmp_path / "app", old, new), *allow)
    assert (later.member("a.txt"), later.warnings, origin.paths) == (b"first", [], ["/a.txt", "/b.txt"])
    assert [each["status"] for each in later.build["downloads"]] == ["replayed", "recorded"]

    recorded = first.lock["inputs"]["downloads"][0]["sha256"]
    (wheelyard.data / "artifacts" / recorded[:2] / recorded).unlink()
    lost = wheelyard.build(tmp_path / "app", *allow, "--no-cache")
    assert (lost.error["code"], "--refresh" in lost.error["hint"]) == ("download-changed", True)

    refreshed = wheelyard.build(tmp_path / "app", *allow, "--refresh")
    assert (refreshed.member("a.txt"), refreshed.warnings) == (b"second", ["warning download-changed"])
    assert recorded in refreshed.findings["warning download-changed"]
    assert refreshed.wheel.name != later.wheel.name


@pytest.mark.long
def test_a_build_that_ignores_a_transfer_which_never_ends_still_fails(wheelyard, tmp_path, origin):
    url = origin.add("a.txt", "content")
    origin.has_ranges, origin.part_to_send = False, first_half
    script = f"import urllib.request; files['a'] = urllib.request.urlopen({url!r}).read(2)"
    outcome = wheelyard.build(scripted_project(tmp_path / "app", script), "--allow-host", origin.host, download_tries=1)
    assert (outcome.error["code"], outcome.build["wheels"]) == ("download-failed", [])


@pytest.mark.long
def test_a_cancel_does_not_wait_for_a_silent_server(wheelyard, tmp_path, origin):
    asked, over = threading.Event(), threading.Event()

    def stay_silent(body):
        asked.set()
        over.wait(PATIENCE_SECONDS)
        return b""

    origin.part_to_send = stay_silent
    project = fetching(tmp_path / "app", origin.add("a.txt", "content"))
    with wheelyard.start("build", project, "--json", "--allow-host", origin.host) as process:
        try:
            assert asked.wait(PATIENCE_SECONDS)
            process.send_signal(signal.SIGINT)
            [build] = json.loads(process.communicate(timeout=PATIENCE_SECONDS)[0])["builds"]
        finally:
            over.set()
    assert (build["status"], len(origin.requests)) == ("cancelled", 1)
    assert list((wheelyard.data / "work").iterdir()) == []


@pytest.mark.long
def test_a_build_that_asks_for_too_many_addresses_is_stopped(wheelyard, tmp_path, other):
    script = f"{ASK}\nfor number in range(100_000): ask('http://{other.host}/%d' % number)"
    outcome = wheelyard.build(scripted_project(tmp_path / "app", script))
    assert outcome.error["code"] == "too-many-downloads"
    assert len(outcome.build["findings"]) < 30


@pytest.mark.long
def test_a_tool_that_distrusts_the_proxy_is_told_so(wheelyard, tmp_path, origin):
    trusts_nobody = "ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)"
    script = f"import ssl, urllib.request; urllib.request.urlopen({origin.url!r}, context={trusts_nobody})"
    outcome = wheelyard.build(scripted_project(tmp_path / "app", script), "--allow-host", origin.host)
    assert (outcome.error["code"], origin.host in outcome.error["message"]) == ("proxy-not-trusted", True)
