import re

import pytest

from support.grids import FAILED, USUAL_GRID, end_cells

pytestmark = pytest.mark.slow


def submit(site, **fields):
    browser = site.browser()
    return browser.post("/builds", data={"csrf": browser.csrf, "project": "demo", "python": "3.12", **fields})


def variants(site):
    return sorted(build["variant"] for build in site.admin.get("/api/v1/builds").json()["builds"])


@pytest.mark.parametrize(
    "typed", ["torch==2.9, torch==2.10", " Torch == 2.9 torch==2.10.*", "torch==2.9;2.10", "torch=2.9,  2.10,"]
)
def test_the_form_takes_cuda_versions_and_frameworks(site, typed):
    assert submit(site, gpu="off", cuda="13.0", against=typed).url.path == "/matrices/1"
    assert variants(site) == ["cpu-torch2.10", "cpu-torch2.9", "cu130-torch2.10", "cu130-torch2.9"]


def test_a_refused_form_keeps_what_was_typed(site):
    refused = submit(site, cuda=["12.9", "13.0"], against='torch>="2"')
    assert refused.status_code == 422
    assert "does not name a distribution" in refused.text
    assert re.findall(r'value="([^"]+)" checked', refused.text) == ["3.12", "12.9", "13.0"]
    assert 'value="torch&gt;=&#34;2&#34;"' in refused.text


@pytest.mark.parametrize(("typed", "queued"), [("", ["cpu-torch2.10", "cpu-torch2.9"]), ("None", ["cpu"])])
def test_frameworks_left_empty_are_the_recipes(site, typed, queued):
    site.admin.patch("/api/v1/projects/demo", json={"recipe": USUAL_GRID})
    submit(site, gpu="off", against=typed)
    assert variants(site) == queued


def test_without_a_matrix_the_usual_grid_is_the_projects_defaults(site):
    site.admin.patch("/api/v1/projects/demo", json={"gpu": [False, True]})
    submit(site, usual="yes", against="ignored")
    assert variants(site) == ["cpu", "cu129"]


def test_a_lone_build_has_a_grid_page_since_its_source_may_add_cells(site):
    page = submit(site, usual="yes")
    assert (page.url.path, "this grid can still change" in page.text) == ("/matrices/1", True)
    end_cells(site, [FAILED])
    page = site.browser().get("/matrices/1").text
    assert 'action="/builds/1/retry"' in page
    assert "can still change" not in page
    site.queue(python=["3.11", "3.12"])
    assert [site.browser().get(f"/matrices/{number}").status_code for number in (2, 3, 4, 2**70)] == [200] + [404] * 3


def test_a_double_click_on_retry_shows_the_grid(site):
    matrix, browser = site.queue(python=["3.11", "3.12"]), site.browser()
    end_cells(site, [FAILED, None])
    for _ in range(2):
        page = browser.post(f"/matrices/{matrix}/retry", data={"csrf": browser.csrf})
        assert (page.status_code, "1 queued" in page.text, "1 succeeded" in page.text) == (200, True, True)
