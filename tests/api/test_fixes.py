import hashlib

from support.service import problem
from wheelyard.core.errors import BuildFailedError


def fail(site, recipe, facts=None, **files):
    build_id, claim = site.queue(), site.claim()
    claim.keep_files(files)
    with claim.writing() as (_, build):
        build.sqlmodel_update(facts or {})
        build.diagnosis = {"cause": "missing-tool", "subject": "<b>", "line": 1, "fix": "Add it.", "recipe": recipe}
    claim.finish(BuildFailedError("build-failed", "It failed.", "See the log."))
    return f"/api/v1/builds/{build_id}"


def test_a_fix_goes_into_the_recipe_and_the_build_is_queued_again(site):
    site.admin.patch("/api/v1/projects/demo", json={"recipe": "# ours\npackages = ['m4']"})
    path = fail(site, 'packages = ["swig"]\n', **{"lock.json": "{}", "meson-log.txt": "<b>"})
    kept = site.admin.get(site.admin.get(path).json()["files"][1]["url"])
    assert kept.text == "<b>"
    assert kept.headers["content-type"] == "text/plain; charset=utf-8"
    assert "<code>&lt;b&gt;</code>" in site.admin.get(path.removeprefix("/api/v1")).text
    assert problem(site.admin.post(f"{path}/fix", json={"recipe": "gcc = 9"}), 409)["code"] == "fix-changed"

    build = site.admin.post(f"{path}/fix").json()
    assert build["status"] == "queued"
    assert build["diagnosis"] is None
    assert build["files"] == []
    assert site.admin.get("/api/v1/projects/demo").json()["recipe"] == "# ours\npackages = ['m4', \"swig\"]\n"
    assert problem(site.admin.post(f"{path}/fix"), 409)["code"] == "no-fix"


def test_a_fix_that_downloads_a_file_needs_a_service_wide_admin(site, server):
    (server.folder / "a").write_text("content")
    path = fail(site, f'[[downloads]]\nurl = "{server.url}/a"\nsha256 = ""\npath = "a"\n')
    own = site.client(site.token("own", "admin", project="demo"))
    assert own.post(f"{path}/fix").status_code == 403
    assert server.requests == []
    assert site.admin.post(f"{path}/fix").status_code == 202
    assert hashlib.sha256(b"content").hexdigest() in site.admin.get("/api/v1/projects/demo").json()["recipe"]


def test_what_a_forks_build_suggests_is_shown_and_never_applied(site, server):
    facts = {"from_fork": True, "added": [{"name": "swig", "why": "The log asked for it."}]}
    path = fail(site, f'[[downloads]]\nurl = "{server.url}/a"\nsha256 = ""\npath = "a"\n', facts)
    for action in ("fix", "keep-added"):
        assert problem(site.admin.post(f"{path}/{action}"), 409)["code"] == "from-fork"
    assert server.requests == []
    assert site.admin.get("/api/v1/projects/demo").json()["recipe"] is None
    page = site.browser().get(path.removeprefix("/api/v1")).text
    assert "[[downloads]]" in page
    assert "cannot be applied here" in page
    assert "Apply and retry" not in page
    assert "Add to the recipe" not in page


def test_every_failure_has_a_diagnosis_and_learned_memory_is_stored(site):
    build_id, claim = site.queue(), site.claim()
    claim.remember_memory(4 << 30)
    claim.finish(BuildFailedError("hash-mismatch", "Other bytes came.", "Find out why."))
    assert [site.build(build_id)["diagnosis"][key] for key in ("cause", "fix")] == ["hash-mismatch", "Find out why."]
    site.queue(gpu=[False, True])
    assert site.claim().learned_memory == 4 << 30
    assert site.claim().learned_memory == 0
    assert "4.0 GiB with GPU off" in site.admin.get("/projects/demo").text
    assert site.admin.patch("/api/v1/projects/demo", json={"learned_memory": None}).json()["learned_memory"] is None
