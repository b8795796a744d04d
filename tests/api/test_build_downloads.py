"""A build's downloads in the service: the list, allowing a host, and taking new content."""

import json
import tomllib

import pytest

from support.service import Site, problem
from support.showcase import downloads, note
from wheelyard.core.errors import BuildFailedError, CancelledError
from wheelyard.core.limits import MOST_BUILD_DOWNLOADS
from wheelyard.core.records import Diagnosis, Download, Finding
from wheelyard.core.targets import Target
from wheelyard.recipes.plans import make_plan
from wheelyard.recipes.reading import parse_recipe
from wheelyard.recipes.ready import ready_recipes
from wheelyard.service.builds import claims
from wheelyard.service.maintenance.retention import collect_logs

pytestmark = pytest.mark.slow

HOSTS = ("a.example.test", "b.example.test:8443")
ARRIVING = Download(url="https://a.example.test/big", status="downloading", size=1000, received=250)
HOSTILE = Download(url='javascript:"><script>\0', status="refused", size=10**30, error="<b>no</b>")


def refused(site, **request):
    build_id, claim = site.queue(**request), site.claim(gpu=True)
    change = f"download-hosts = {json.dumps(HOSTS)}\n"
    note(site, claim, diagnosis=Diagnosis(cause="network", subject=HOSTS[0], line=1, fix="Allow it.", recipe=change))
    claim.finish(BuildFailedError("needs-network", "It was refused.", "Allow it."))
    return build_id


def recipe_of(site):
    return site.admin.get("/api/v1/projects/demo").json()["recipe"]


def test_the_list_follows_the_worker_and_starts_again_with_each_attempt(tmp_path, each_database):
    site = Site(tmp_path, **each_database)
    site.add_project()
    build_id, claim, recorder = site.queue(), site.claim(), None
    further = ARRIVING.model_copy(update={"received": 500})
    for rows in ([ARRIVING], [further, *downloads(3)], downloads(1), [*downloads(2), HOSTILE, ARRIVING]):
        recorder = note(site, claim, recorder, downloads=rows)
        assert site.build(build_id)["downloads"] == [each.model_dump() for each in rows]
    page = site.admin.get(f"/builds/{build_id}").text
    assert all(text in page for text in ("&lt;script&gt;", "&lt;b&gt;no", "250 Bytes of 1.0 kB", f"{1:064x}"))

    claim.finish(CancelledError())
    totals = {"downloading": 0, "recorded": 2, "replayed": 0, "refused": 1, "failed": 1, "size": 2000}
    assert site.build(build_id)["download_totals"] == totals
    end = site.admin.get(f"/api/v1/builds/{build_id}/events").text.rpartition("data: ")[2]
    assert json.loads(end)["downloads"][3]["status"] == "failed"

    site.admin.post(f"/api/v1/builds/{build_id}/retry")
    assert [site.build(build_id)[field] for field in ("downloads", "download_totals")] == [[], None]
    note(site, site.claim(), downloads=[ARRIVING])
    claims.release_builds_of(site.service, "worker-a")
    assert [site.build(build_id)[field] for field in ("downloads", "download_totals")] == [[], None]


def test_lists_and_polled_pages_do_not_grow_with_the_downloads(site):
    build_id, claim = site.queue(), site.claim()
    paths = ("/", "/overview", "/api/v1/builds", "/api/v1/overview", "/builds/1/state", "/builds/1/downloads")
    recorder = note(site, claim, downloads=[*downloads(200), ARRIVING])
    sizes = [len(site.admin.get(path).content) for path in paths]
    note(site, claim, recorder, downloads=[*downloads(MOST_BUILD_DOWNLOADS - 1), ARRIVING])
    assert [len(site.admin.get(path).content) for path in paths] == pytest.approx(sizes, abs=60)

    assert len(site.build(build_id)["downloads"]) == MOST_BUILD_DOWNLOADS
    assert ARRIVING.url in site.admin.get("/builds/1/state").json()["summary"]
    for query, count in (("q=/4321.TAR", 1), ("status=downloading", 1), ("after=4950", 50), ("status=x", 0)):
        assert site.admin.get(f"/builds/1/downloads?{query}").text.count('<li class="download">') == count


def test_a_project_token_sees_no_other_project_s_downloads(tmp_path):
    site = Site(tmp_path, host="0.0.0.0")
    for name in ("demo", "other"):
        site.add_project(name)
    build_id, token = site.queue(), site.token("other", "admin", project="other")
    note(site, site.claim(), downloads=[ARRIVING])
    for path in (f"/api/v1/builds/{build_id}", *(f"/builds/{build_id}{end}" for end in ("", "/state", "/downloads"))):
        assert ARRIVING.url in site.admin.get(path).text
        assert site.client(token).get(path).status_code == 404


def test_retention_removes_the_list_with_the_log(tmp_path):
    site = Site(tmp_path, keep_logs="0")
    site.add_project()
    build_id, claim = site.queue(), site.claim()
    site.say(claim, "a line")
    note(site, claim, downloads=downloads(2))
    claim.finish(None)
    list(collect_logs(site.service, dry_run=False))
    assert site.build(build_id)["downloads"] == []
    assert site.build(build_id)["download_totals"]["recorded"] == 2
    assert all("Retention has removed the list" in site.admin.get(f"/builds/1{end}").text for end in ("", "/downloads"))


@pytest.mark.parametrize(
    ("recipe", "others"),
    [
        (None, ()),
        ("# ours\ndownload-hosts = 'old.example.test'\n[test]\ncommand = 'true'", ("old.example.test",)),
        ("download_hosts = ['A.example.test']", ()),
        ("[gpu]\ndownload-hosts = ['old.example.test']", ("old.example.test",)),
        ("[tool.wheelyard]\ngcc = 12", ()),
    ],
)
def test_the_fix_allows_each_host_once_and_keeps_the_rest(site, recipe, others):
    site.admin.patch("/api/v1/projects/demo", json={"recipe": recipe}).raise_for_status()
    for build_id in [refused(site, gpu=True), refused(site)]:
        assert site.admin.post(f"/api/v1/builds/{build_id}/fix").json()["status"] == "queued"
    stored = parse_recipe(recipe_of(site))
    assert stored.inherit is (recipe is None)
    assert make_plan(stored, Target("3.12", "cu129"), None).download_hosts in ((*others, *HOSTS), (*HOSTS, *others))
    assert recipe_of(site).startswith("# ours") is (recipe or "").startswith("# ours")


def test_a_host_can_be_added_to_every_ready_recipe(site):
    for name in ready_recipes():
        before = tomllib.loads(site.add_project(f"plain-{name}", recipe=name)["recipe"])
        after = tomllib.loads(site.add_project(name, recipe=name, allow_hosts=HOSTS)["recipe"])
        assert after == before | {"download-hosts": [*before.get("download-hosts", []), *HOSTS]}


def test_only_an_admin_of_the_whole_service_can_allow_a_host(site):
    build_id, token = refused(site), site.token("own", "admin", project="demo")
    own, browser = site.client(token), site.browser(token)
    page = browser.get(f"/builds/{build_id}").text
    assert "Ask an admin of the whole service" in page
    assert "and retry<" not in page
    assert all(text in site.browser().get(f"/builds/{build_id}").text for text in ("Allow and retry", *HOSTS))

    tables = ("", "[gpu]\n", "[[overrides]]\npython = '3.12'\n", "[tool.wheelyard]\n")
    recipes = [f"{table}download-hosts = 'a.example.test'" for table in tables]
    answers = [own.patch("/api/v1/projects/demo", json={"recipe": recipe}) for recipe in recipes]
    answers += [own.patch("/api/v1/projects/demo", json={"allow_hosts": HOSTS}), own.post("/api/v1/builds/1/fix")]
    assert all("a host to download from" in problem(answer, 403)["detail"] for answer in answers)
    for path, recipe in (
        ("/projects/demo/recipe", recipes[0]),
        ("/builds/1/fix", site.build(1)["diagnosis"]["recipe"]),
    ):
        assert browser.post(path, data={"csrf": browser.csrf, "recipe": recipe}).status_code == 403
    assert recipe_of(site) is None
    assert site.build(build_id)["status"] == "failed"

    wildcard = site.admin.patch("/api/v1/projects/demo", json={"allow_hosts": ["*.example.test"]})
    assert "is not a host" in problem(wildcard, 422)["detail"]


@pytest.mark.parametrize("fails", [False, True])
def test_a_build_whose_download_has_changed_offers_the_new_content(site, fails):
    def run():
        claim = site.claim()
        finding = Finding.warning("download-changed", "It has moved.")
        note(site, claim, commit="a" * 40, findings=[] if fails else [finding.model_dump()])
        claim.finish(BuildFailedError("download-changed", "It has changed.", "Find out why.") if fails else None)

    browser, offer = site.browser(site.token("ci", "build")), "Build with the new content"
    site.queue(ref="main", python="3.11")
    run()
    assert offer in browser.get("/builds/1").text
    assert offer not in site.anonymous.get("/builds/1").text
    assert browser.post("/builds/1/refresh", data={"csrf": browser.csrf}).url.path == "/builds/2"
    assert [site.build(2)[field] for field in ("refresh", "ref", "commit", "python")] == [
        True,
        "main",
        "a" * 40,
        "3.11",
    ]
    run()
    assert offer not in browser.get("/builds/2").text

    browser.post(
        "/builds", data={"csrf": browser.csrf, "project": "demo", "python": "3.12", "gpu": "off", "refresh": "on"}
    )
    assert [site.build(each)["refresh"] for each in (1, 3, site.queue(refresh=True))] == [False, True, True]
