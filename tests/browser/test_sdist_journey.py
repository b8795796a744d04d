"""An sdist on a real server: from the dashboard's form and `submit`, to pip."""

import os
from pathlib import Path

import pytest

from support.browser import check_page, chromium, watched_page
from support.commands import HOST_PYTHON, pip, run
from support.projects import c_project, commit, git, write
from support.stack import TOKEN

pytestmark = [pytest.mark.long, pytest.mark.sandbox]


def test_an_sdist_goes_from_a_request_to_pip(stack, tmp_path, quickest_sandbox, host_venv):
    project = write(
        c_project(tmp_path / "app", extra_c='#include "own.h"'), {"own.h": "", "MANIFEST.in": "include *.h"}
    )
    commit(project)
    git(project, "tag", "v1.0")
    commit(write(project, {"MANIFEST.in": ""}))
    stack.start(sandbox=quickest_sandbox).add_project(project, pythons=[HOST_PYTHON])
    server = ("--url", stack.url, "--token", TOKEN)

    assert stack.wheelyard.run("project", "set", "demo", "--sdist", *server).code == 0
    assert stack.http.get("/api/v1/projects/demo").json()["sdist"] is True
    submitted = stack.wheelyard.run("submit", "demo", "--ref", "v1.0", "--sdist", "--wait", *server)
    assert submitted.code == 0, submitted.log
    print(submitted.stdout)
    release = stack.build(1)
    assert (tmp_path / "wheelhouse/demo-1.0.tar.gz").stat().st_size == release["sdist"]["size"]
    assert stack.ended(release["follow_ups"][0]["id"])["verdict"] == "reproducible"

    index = release["index_url"].replace("://", f"://user:{TOKEN}@")
    pip(host_venv, "download", "--no-deps", "--index-url", index, "--dest", tmp_path / "chosen", "demo")
    assert [path.suffix for path in (tmp_path / "chosen").iterdir()] == [".whl"]
    pip(host_venv, "install", "setuptools")
    said = pip(host_venv, "install", "--no-build-isolation", "--no-binary", "demo", "--index-url", index, "demo")
    assert "demo-1.0.tar.gz" in said
    assert run(host_venv, "-c", "import demo; print(demo.answer())") == "42"

    with chromium() as browser, watched_page(browser, extra_http_headers={"Authorization": f"Bearer {TOKEN}"}) as page:

        def look(name):
            check_page(page)
            if folder := os.environ.get("SCREENSHOTS"):
                page.screenshot(path=Path(folder, f"sdist-{name}.png"), full_page=True)

        page.goto(f"{stack.url}/builds/new")
        page.get_by_label("Source distribution").check()
        look("form")
        page.get_by_role("button", name="Queue", exact=True).click()
        failed = stack.ended(int(page.url.rpartition("/")[2]), "failed")
        pages = {"failed": f"builds/{failed['id']}", "build": "builds/1", "table": "artifacts/demo"}
        for name, path in (pages | {"file": f"wheels/{release['sdist']['id']}"}).items():
            page.goto(f"{stack.url}/{path}")
            look(name)
            wanted = {"failed": "include own.h", "file": "source distribution"}.get(name, "sdist")
            assert wanted in page.inner_text("main")
