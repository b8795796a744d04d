"""Build requests for Linux and Windows."""

import pytest

from support.projects import make_wheel
from support.service import problem

pytestmark = pytest.mark.slow


def queue(site, **fields):
    return site.admin.post("/api/v1/builds", json={"project": "demo", "python": "3.12"} | fields)


def test_a_matrix_skips_unsupported_combinations(site):
    builds = queue(site, python=["3.9", "3.12"], gpu=[False, True], platform=["linux", "win_amd64"]).json()["builds"]
    assert len(builds) == 5
    assert [(each["python"], each["variant"]) for each in builds if each["platform"] == "win_amd64"] == [
        ("3.12", "cpu")
    ]
    page = site.browser().get(f"/matrices/{builds[0]['id']}").text
    assert all(f'href="/builds/{build["id"]}"' in page for build in builds)
    assert '<th scope="col">Windows</th>' in page


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"gpu": True, "platform": "win_amd64"}, "nvcc works only with Microsoft's compiler"),
        ({"gpu": [False, True], "platform": "win_amd64"}, "nvcc"),
        ({"gpu": True, "platform": ["linux", "win_amd64"]}, "nvcc"),
        ({"python": ["3.9", "3.12"], "platform": "win_amd64"}, "no Windows builder for Python 3.9"),
        ({"platform": "win32"}, "no builder for the platform 'win32'"),
        ({"platform": []}, "names no platform"),
    ],
)
def test_a_choice_that_would_get_no_build_is_refused_at_once(site, fields, reason):
    assert reason in problem(queue(site, **fields), 422)["detail"]
    assert site.admin.get("/api/v1/builds").json()["builds"] == []


def test_the_form_starts_from_the_projects_platforms(site):
    assert site.admin.patch("/api/v1/projects/demo", json={"platforms": ["windows"]}).json()["platforms"] == [
        "win_amd64"
    ]
    problem(site.admin.patch("/api/v1/projects/demo", json={"gpu": [True]}), 422)
    browser = site.browser()
    assert 'value="win_amd64" checked' in browser.get("/builds/new").text

    form = {"csrf": browser.csrf, "project": "demo", "python": "3.12", "gpu": "off", "platforms_shown": "yes"}
    assert "names no platform" in browser.post("/builds", data=form).text
    browser.post("/builds", data=form | {"platform": "win_amd64"})
    assert site.build(1)["platform"] == "win_amd64"


def test_a_branch_offers_both_platforms_and_a_windows_wheel_states_its_limits(site, tmp_path):
    for platform, tag in (("linux", "manylinux_2_28_x86_64"), ("win_amd64", "win_amd64")):
        build = site.publish(
            make_wheel(tmp_path, "demo", "1", tag=f"cp312-cp312-{tag}"), "branch/main", platform=platform
        )
        page = site.browser().get(f"/wheels/{build['wheels'][0]['id']}").text
        assert ("tested under Wine, not on Windows" in page) == (platform == "win_amd64")
    assert site.anonymous.get(f"{build['index_url']}demo/").text.count(".whl</a>") == 2
    assert "'" not in build["wheels"][0]["install_command"]
