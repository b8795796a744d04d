import subprocess
import sys

import pytest

from support.commands import HOST_PYTHON, pip, run
from support.projects import make_wheel
from support.service import Site, listening, problem

pytestmark = pytest.mark.slow

LINUX = "manylinux_2_28_x86_64"


def publish_four_wheels(site, tmp_path):
    """Returns a function that asks which of them fits a machine."""
    for variant, version, python in [
        ("cpu", "1.0", "3.10"),
        ("cpu", "2.0", "3.12"),
        ("cu129", "2.0", "3.12"),
        ("cu130", "2.0", "3.12"),
    ]:
        tag = "cp{0}-cp{0}-{1}".format(python.replace(".", ""), LINUX)
        site.publish(make_wheel(tmp_path / variant, "demo", version, tag=tag, code=f"# {variant}"), variant=variant)
    return lambda **machine: site.anonymous.post("/api/v1/wheels/fit", json={"distribution": "Demo", **machine})


@pytest.fixture(scope="module")
def stocked_site(tmp_path_factory):
    """For tests that change nothing."""
    site = Site(tmp_path_factory.mktemp("stocked"))
    site.add_project()
    site.fit = publish_four_wheels(site, site.folder)
    yield site
    site.service.db.engine.dispose()


@pytest.fixture
def fit(stocked_site):
    return stocked_site.fit


@pytest.mark.parametrize(
    ("machine", "version", "variant"),
    [
        ({"python": "3.12", "system": "Ubuntu 22.04"}, "2.0", "cpu"),
        ({"python": "Python 3.10.4", "system": "Rocky Linux 8.9"}, "1.0", "cpu"),
        ({"python": "3.12", "system": "Debian GNU/Linux 12 (bookworm)"}, "2.0", "cpu"),
        ({"python": "3.12", "system": "Linux-5.15.0-x86_64-with-glibc2.35"}, "2.0", "cpu"),
        ({"python": "3.12", "system": "glibc 2.28", "driver": "Driver Version: 535.104.05"}, "2.0", "cu129"),
        ({"python": "3.12", "system": "ldd (Debian GLIBC 2.36-9) 2.36", "driver": "580"}, "2.0", "cu130"),
        ({"python": "3.12", "system": "debian 12", "driver": "470.57"}, "2.0", "cpu"),
    ],
)
def test_the_wheel_that_fits_is_named(fit, machine, version, variant):
    answer = fit(**machine).json()
    assert answer["wheel"]["version"] == version
    assert answer["wheel"]["variant"] == variant
    assert ("driver 580 or newer, and you have 470.57" in (answer["note"] or "")) == (machine.get("driver") == "470.57")


@pytest.mark.parametrize(
    ("python", "system", "reason"),
    [
        ("3.11", "Debian 12", "It is for Python 3.12, and you have Python 3.11."),
        ("3.12", "CentOS 7", "glibc 2.28 or newer, and you have x86_64 Linux with glibc 2.17."),
        ("3.12", "Ubuntu 24.04 aarch64", "you have aarch64 Linux"),
        ("3.12", "Ubuntu 22.04 ppc64le", "you have ppc64le Linux"),
        ("3.12", "Debian 12 armv7l", "you have armv7l Linux"),
        ("3.12", "CentOS Linux release 7.9.2009 (Core)", "you have x86_64 Linux with glibc 2.17."),
        ("3.12", "Windows 11", "you have Windows"),
        ("3.12", "Alpine 3.20", "musl"),
    ],
)
def test_when_none_fits_the_reason_is_given(fit, python, system, reason):
    answer = fit(python=python, system=system).json()
    assert answer["wheel"] is None, answer["note"]
    assert reason in answer["note"], answer["note"]


@pytest.mark.parametrize(
    "machine", [{"python": "three"}, {"system": "Plan 9 machine"}, {"driver": "12.4"}, {"pip_debug": "pip version: 25"}]
)
def test_an_unclear_machine_description_is_refused(fit, machine):
    assert problem(fit(**{"python": "3.12", "system": "Debian 12", **machine}), 422)["code"] == "bad-machine"


def test_another_channel_is_tried_unless_one_was_named(site, tmp_path):
    fit = publish_four_wheels(site, tmp_path)
    site.publish(make_wheel(tmp_path, "demo", "3.0", tag=f"cp313-cp313-{LINUX}"), channel="branch/main")
    answer = fit(python="3.13", system="Debian 12").json()
    assert answer["wheel"]["version"] == "3.0"
    assert answer["note"] == "No wheel in release fits; this one is from branch/main."
    assert fit(python="3.13", system="Debian 12", channel="release").json()["wheel"] is None


def test_real_pip_debug_output_is_understood(site, tmp_path):
    fit = publish_four_wheels(site, tmp_path)
    tag = "cp{0}-cp{0}-manylinux_2_17_x86_64".format(HOST_PYTHON.replace(".", ""))
    wheel = make_wheel(tmp_path, "demo", "3.0", tag=tag)
    site.publish(wheel)
    output = run(sys.executable, "-m", "pip", "debug", "--verbose")
    assert fit(pip_debug=output.replace("\n", "\r\n")).json()["wheel"]["filename"] == wheel.name
    assert "--verbose" in problem(fit(pip_debug=run(sys.executable, "-m", "pip", "debug")), 422)["hint"]


@pytest.mark.parametrize(
    ("words", "count"), [("", 4), ("DEMO 3.12", 3), ("cu129", 1), ("demo-1.0", 1), ("%", 0), ("release 2.0 cpu", 1)]
)
def test_search_matches_every_word(stocked_site, words, count):
    assert len(stocked_site.anonymous.get("/api/v1/wheels", params={"q": words}).json()["wheels"]) == count


@pytest.mark.slow
def test_pip_skips_a_yanked_wheel_unless_it_is_pinned(site, tmp_path, host_venv):
    site.publish(make_wheel(tmp_path, "demo", "1.0"))
    site.publish(make_wheel(tmp_path, "demo", "2.0"))
    assert (
        site.admin.post("/api/v1/wheels/2/yank", json={"reason": "It eats data."}).json()["yanked"] == "It eats data."
    )
    assert site.publish(make_wheel(tmp_path, "demo", "2.0"))["wheels"][0]["yanked"] == "It eats data."
    with listening(site) as url:
        trial = ("install", "--dry-run", "--no-cache-dir", "--index-url", f"{url}/simple/")
        assert "Would install demo-1.0" in pip(host_venv, *trial, "demo")
        pinned = subprocess.run([sys.executable, "-m", "pip", *trial, "demo==2.0"], capture_output=True, text=True)
        assert "Would install demo-2.0" in pinned.stdout
        assert "It eats data." in pinned.stderr
        site.admin.post("/api/v1/wheels/3/unyank")
        assert "Would install demo-2.0" in pip(host_venv, *trial, "demo")
    site.admin.post("/api/v1/wheels/2/yank")
    assert 'data-yanked=""' in site.anonymous.get("/simple/demo/").text


def test_a_rejected_wheel_is_not_listed_and_reserves_no_distribution_name(site, tmp_path):
    site.add_project("impostor")
    build = site.publish(
        make_wheel(tmp_path / "a", "demo", "1.0", code="1"), project="impostor", rejection="It crashed."
    )
    [wheel] = build["wheels"]
    assert build["index_url"] is None
    assert wheel["rejected"] is True
    assert wheel["unlisted_reason"] == "It crashed."
    assert [site.admin.get(path).status_code for path in (wheel["url"], f"/wheels/{wheel['id']}")] == [200, 200]
    assert site.admin.get("/api/v1/wheels").json()["wheels"] == []
    assert site.admin.post(f"/api/v1/wheels/{wheel['id']}/yank", json={}).status_code == 409
    assert site.publish(make_wheel(tmp_path / "b", "demo", "1.0"))["wheels"][0]["unlisted_reason"] is None
