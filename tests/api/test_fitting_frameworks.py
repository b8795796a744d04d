import html
import re

import pytest

from support.grids import SKIPPED, end_cells, publish_cell, report
from support.service import Site, problem

pytestmark = pytest.mark.slow


def stock(site):
    site.add_project()
    for cuda, torch in [(None, "2.9"), (None, "2.10"), ("12.9", "2.9"), ("12.9", "2.10"), ("13.0", "2.10")]:
        publish_cell(site, cuda, torch, requires_python=">=3.10")
    return site


@pytest.fixture(scope="module")
def stocked(tmp_path_factory):
    """For tests that change nothing."""
    site = stock(Site(tmp_path_factory.mktemp("stocked")))
    yield site
    site.service.db.engine.dispose()


@pytest.fixture
def changing(tmp_path):
    site = stock(Site(tmp_path))
    yield site
    site.service.db.engine.dispose()


def ask(client, **machine):
    return client.post("/api/v1/wheels/fit", json={"distribution": "demo", **machine})


@pytest.mark.parametrize(
    ("machine", "variant"),
    [
        ({"collect_env": report()}, "cu129-torch2.10"),
        ({"collect_env": report("2.10.1", "13.0", driver="580.65")}, "cu130-torch2.10"),
        ({"collect_env": report("2.9.1", "12.9", driver="580.65")}, "cu129-torch2.9"),
        ({"collect_env": report("2.10.0+cpu", "None")}, "cpu-torch2.10"),
        ({"python": "3.12", "frameworks": "torch 2.9", "cuda": "cu129"}, "cu129-torch2.9"),
        ({"python": "3.12", "frameworks": ["torch==2.10.0+cu130"]}, "cu130-torch2.10"),
        ({"python": "3.12", "frameworks": "torch==2.9.1", "cuda": "none"}, "cpu-torch2.9"),
    ],
)
def test_the_wheel_for_the_users_torch_and_cuda_is_named(stocked, machine, variant):
    answer = ask(stocked.anonymous, **machine).json()
    assert (answer["wheel"]["variant"], answer["missing"]) == (variant, None)
    assert f"demo==1.0+{variant.replace('-', '.')}" in answer["wheel"]["install_command"]


@pytest.mark.parametrize(
    ("cuda", "variant", "note", "offered"),
    [
        ("12.6", "cu129", "may lack a function", "12.6"),
        ("12.5", "cu129", "may lack a function", "12.4"),
        ("13.1", "cu130", "is compatible", None),
    ],
)
def test_another_minor_version_of_cuda_fits_and_a_newer_one_has_a_caution(stocked, cuda, variant, note, offered):
    answer = ask(stocked.anonymous, collect_env=report("2.10.0", cuda, driver="580.65.06")).json()
    assert (answer["wheel"]["variant"], note in answer["note"]) == (f"{variant}-torch2.10", True)
    assert (answer["missing"] and answer["missing"]["request"]["cuda"]) == offered
    assert "NVIDIA driver 580.65.06" in answer["machine"]


def test_a_cpu_wheel_comes_with_the_offer_of_a_gpu_build(stocked):
    answer = ask(stocked.anonymous, collect_env=report("2.9.0+cu130", "13.0", driver="580.65")).json()
    assert answer["wheel"]["variant"] == "cpu-torch2.9"
    assert answer["note"].startswith("This is a CPU wheel.")
    assert (answer["missing"]["variant"], answer["missing"]["allowed"]) == ("cu130-torch2.9", False)


@pytest.mark.parametrize(
    ("machine", "obstacle"),
    [
        ({"python": "3.12"}, "Name your version of torch"),
        ({"python": "3.12", "frameworks": "torch 2"}, "more exactly than torch 2"),
        ({"collect_env": report("2.1.0+cu118", "11.8")}, "no builder with CUDA 11.8"),
        ({"collect_env": report(python="3.9.2")}, "requires Python >=3.10"),
        ({"collect_env": report(glibc="2.17")}, "glibc 2.28 or newer"),
        ({"collect_env": report("2.11.0", "13.0", driver="550.54")}, "driver 580 or newer, and you have 550.54"),
    ],
)
def test_no_build_is_offered_that_would_not_help(stocked, machine, obstacle):
    answer = ask(stocked.admin, **machine).json()
    assert (answer["wheel"], answer["missing"]["request"]) == (None, None)
    assert obstacle in answer["missing"]["obstacle"]


def test_the_offered_request_builds_only_the_missing_cell(changing):
    recipe = '[matrix]\npython = ["3.10", "3.11"]\ngpu = [false, true]\ncuda = "13.0"\nagainst = "torch==2.9"'
    assert changing.admin.patch("/api/v1/projects/demo", json={"recipe": recipe}).status_code == 200
    pasted = report("2.11.0+cu129", python="3.13.1")
    missing = ask(changing.admin, collect_env=pasted).json()["missing"]
    assert (missing["allowed"], missing["earlier"]) == (True, None)
    [build] = changing.admin.post("/api/v1/builds", json=missing["request"]).json()["builds"]
    assert (build["ref"], build["python"], build["variant"]) == ("v1.0", "3.13", "cu129-torch2.11")

    end_cells(changing, [SKIPPED])
    earlier = ask(changing.admin, collect_env=pasted).json()["missing"]["earlier"]
    assert (earlier["id"], earlier["error"]["code"]) == (build["id"], "no-framework-wheel")
    page = changing.browser().post("/fit", data={"distribution": "demo", "collect_env": pasted}).text
    assert SKIPPED.message in page
    assert "Build it" not in page


def test_a_reader_gets_a_link_that_fills_in_the_queue_form(changing):
    fields = {"distribution": "demo", "collect_env": report("2.11.0+cu129")}
    page = changing.browser(changing.token("reader", "read")).post("/fit", data=fields).text
    assert "Build it" not in page
    form = changing.browser().get(html.unescape(re.search(r'href="([^"]+)">this link', page)[1])).text
    assert re.findall(r'value="([^"]+)" checked', form) == ["3.12", "on", "12.9", "linux_x86_64"]
    assert 'name="against" value="torch==2.11"' in form
    assert 'name="commit" value="v1.0"' in form


def test_the_variants_of_a_version_are_one_release(changing):
    publish_cell(changing, "12.9", "2.10", version="1.1+acme.3")
    page = changing.browser().get("/artifacts/demo").text
    assert re.findall(r'<th scope="row">(.*)</th>\s*<td>(.*)</td>', page) == [
        ("1.1+acme.3", "CUDA 12.9 · torch 2.10"),
        ("1.0", "CPU · torch 2.9"),
        ("1.0", "CPU · torch 2.10"),
        ("1.0", "CUDA 12.9 · torch 2.9"),
        ("1.0", "CUDA 12.9 · torch 2.10"),
        ("1.0", "CUDA 13.0 · torch 2.10"),
    ]
    answer = ask(changing.anonymous, collect_env=report("2.9.1+cu129")).json()
    assert (answer["wheel"]["version"], answer["missing"]["version"]) == ("1.0+cu129.torch2.9", "1.1")


@pytest.mark.parametrize(
    "words", ["cu129 torch2.10", "CUDA 12.9 torch==2.10", "cu129-torch2.10", "CUDA 12.9 · torch 2.10"]
)
def test_wheels_are_found_by_cuda_and_framework(stocked, words):
    found = stocked.anonymous.get("/api/v1/wheels", params={"q": words}).json()["wheels"]
    assert [wheel["variant"] for wheel in found] == ["cu129-torch2.10"]


def test_a_paste_over_the_limit_is_refused(stocked):
    assert "262144" in problem(ask(stocked.anonymous, collect_env=report().ljust(262_145)), 422)["detail"]
