"""A build's downloads on its page, and their whole life in a real service."""

import hashlib
import json
import threading

import pytest
from playwright.sync_api import expect

from support.browser import check_page, watched_page
from support.commands import wait_for
from support.download_servers import DownloadServer, trusted_bundle
from support.projects import commit, scripted_project, write
from support.service import listening
from support.showcase import downloads, note
from support.stack import TOKEN
from wheelyard.core.limits import MOST_BUILD_DOWNLOADS
from wheelyard.core.records import Download


@pytest.mark.slow
def test_progress_is_live_among_thousands_of_downloads(browser, site):
    build_id, claim, done = site.queue(), site.claim(), downloads(MOST_BUILD_DOWNLOADS - 1)
    arriving = Download(url="https://a.example.test/<img src=x>", status="downloading", size=4000, received=1000)
    recorder = note(site, claim, downloads=[*done, arriving])
    with listening(site) as url, watched_page(browser) as page:
        page.goto(f"{url}/builds/{build_id}")
        first = page.locator(".download").first
        expect(first).to_contain_text(arriving.url)
        note(site, claim, recorder, downloads=[*done, arriving.model_copy(update={"received": 3000})])
        expect(first).to_contain_text("3.0 kB of 4.0 kB")
        expect(first.get_by_role("progressbar")).to_have_attribute("value", "0.75")
        page.get_by_role("link", name="Show all 5,000").click()
        page.get_by_role("link", name="Next").click()
        expect(first).to_contain_text(done[100].url)


@pytest.mark.long
@pytest.mark.sandbox
def test_from_a_refusal_to_a_wheel_that_outlives_its_servers(
    cluster, bucket, browser, tmp_path, cache, quickest_sandbox
):
    wheelyard, may_send = cluster.wheelyard, threading.Event()
    wheelyard.variables |= bucket.variables
    settings = {"sandbox": quickest_sandbox, "ca_bundle": trusted_bundle(tmp_path), "gc_hours": 0, **bucket.settings}
    cluster.start({"one": {}}, **settings)

    def client(*arguments):
        return wheelyard.run(*arguments, url=cluster.url, token=TOKEN)

    with DownloadServer(tmp_path / "files") as files, DownloadServer(tmp_path / "forge") as forge:
        commit(write(tmp_path / "dep", {"x": "1"}))
        address, repository = files.add("a.txt", "first"), forge.add_repository(tmp_path / "dep", "dep.git")
        script = f"""
        import urllib.request
        subprocess.run(["git", "clone", {repository!r}, "dep"], check=True)
        files["a"] = urllib.request.urlopen({address!r}).read() + open("dep/x", "rb").read()
        """
        commit(project := scripted_project(tmp_path / "app", script))
        assert forge.host in client("project", "add", "demo", project.as_uri(), "--allow-host", forge.host).stdout
        refused = client("submit", "demo", "--wait")
        assert refused.code == 1
        assert "1 refused" in refused.stdout
        assert f"allow that and retry at {cluster.url}/builds/1" in refused.stdout

        files.part_to_send = lambda body: may_send.wait(60) and body
        with watched_page(browser) as page:
            page.goto(f"{cluster.url}/sign-in?next=/builds/1")
            page.get_by_label("Token").fill(TOKEN)
            page.keyboard.press("Enter")
            expect(page.get_by_role("button", name="Allow and retry")).to_be_visible()
            check_page(page)
            page.get_by_role("button", name="Allow and retry").click()
            expect(page.locator(".download", has_text=address)).to_contain_text("downloading")
            may_send.set()
            expect(page.locator("h1")).not_to_contain_text("running")
            cluster.ended(1)
            expect(page.locator("#downloads")).to_contain_text(hashlib.sha256(b"first").hexdigest())
            check_page(page)

        files.add("a.txt", "second")
        kept = client("submit", "demo", "--wait")
        assert "downloads 2 replayed" in kept.stdout
        fresh = client("submit", "demo", "--wait", "--refresh", "--allow-host", "more.example.test", "--json")
        assert "now lets every build download from more.example.test" in fresh.log
        assert "warning download-changed" in fresh.findings
        assert hashlib.sha256(b"second").hexdigest() in [each["sha256"] for each in fresh.build["downloads"]]

    def collect(**limits):
        assert wheelyard.run("gc", cache=tmp_path / "unused", sandbox="bubblewrap", **limits).code == 0
        keys = bucket.keys()
        return {key.rpartition("/")[2] for key in keys if "/artifacts/" in key}

    lock = cluster.http.get(cluster.build(1)["wheels"][0]["lock_url"]).json()
    recordings = {each.get("sha256") or each["pack"] for each in lock["inputs"]["downloads"]}
    assert len(recordings) == 2
    assert recordings <= collect()

    cluster.parts["one"].terminate()
    cluster.parts["one"].wait()
    (tmp_path / "bare").mkdir()
    (tmp_path / "bare/layers").symlink_to(cache / "layers")
    cluster.launch("two", cache=tmp_path / "bare")
    assert cluster.ended(cluster.post("/builds/1/verify")["id"])["verdict"] == "reproducible"
    cluster.ended(cluster.post("/builds/1/bundle")["id"])
    (tmp_path / "x.tar").write_bytes(cluster.http.get(wait_for(lambda: cluster.build(1)["bundle_url"])).content)
    elsewhere = {"data": tmp_path / "elsewhere", "storage_url": "", "s3_endpoint": ""}
    assert wheelyard.run("rebuild", "x.tar", **elsewhere).code == 0

    assert wheelyard.run("backup", "backup.tar").code == 0
    restored = elsewhere | {"data": tmp_path / "restored"}
    assert wheelyard.run("restore", "backup.tar", **restored).code == 0
    assert json.loads(wheelyard.run("check", "--json", **restored).stdout)["faults"] == []
    assert recordings <= {path.name for path in restored["data"].glob("artifacts/*/*")}
    assert len(list(restored["data"].glob("downloads/*/*.json"))) == 2
    assert not recordings & collect(keep_wheels=0)
