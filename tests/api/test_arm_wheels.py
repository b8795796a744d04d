"""Arm wheels in requests, in the index, and in the answer to "which wheel fits?"."""

import subprocess
import sys

import pytest

from support.projects import make_wheel
from support.service import Site, listening, problem

pytestmark = pytest.mark.slow

X86, ARM = "linux_x86_64", "linux_aarch64"


def publish(site, version, platform, channel="release", name="demo", **options):
    tag = f"cp39-abi3-{platform.replace('linux', 'manylinux_2_28')}"
    wheel = make_wheel(site.folder / channel / options.get("variant", "cpu"), name, version, tag=tag)
    return site.publish(wheel, channel, platform=platform, **options)


def fit(site, system, **more):
    question = {"distribution": "demo", "python": "3.12", "system": system} | more
    return site.anonymous.post("/api/v1/wheels/fit", json=question)


@pytest.fixture(scope="module")
def stocked(tmp_path_factory):
    """Arm has the newer `demo`, and the only `lonely`. No test changes that."""
    site = Site(tmp_path_factory.mktemp("stocked"))
    site.add_project()
    for name, version, platform in [("demo", "1", X86), ("demo", "1", ARM), ("demo", "2", ARM), ("lonely", "1", ARM)]:
        publish(site, version, platform, name=name)
    yield site
    site.service.db.engine.dispose()


def test_a_matrix_leaves_out_what_arm_lacks(site):
    lists = {"python": ["3.8", "3.12"], "gpu": [False, True], "platform": "linux, arm64"}
    builds = site.admin.post("/api/v1/builds", json={"project": "demo"} | lists).json()["builds"]
    assert [(each["python"], each["variant"]) for each in builds if each["platform"] == ARM] == [("3.12", "cpu")]
    assert len(builds) == 5
    assert '<th scope="col">Linux on Arm</th>' in site.browser().get("/matrices/1").text


@pytest.mark.parametrize(
    ("path", "fields", "code"),
    [
        ("builds", {"project": "demo", "gpu": True}, "no-gpu-on-arm"),
        ("builds", {"project": "demo", "cuda": "12.9"}, "no-gpu-on-arm"),
        ("builds", {"project": "demo", "python": ["3.8", "3.12"]}, "unknown-python"),
        ("wheelhouses", {"requirements": "six", "python": "3.15"}, "unknown-python"),
    ],
)
def test_what_arm_lacks_is_refused_before_anything_is_queued(site, path, fields, code):
    assert problem(site.admin.post(f"/api/v1/{path}", json=fields | {"platform": ARM}), 422)["code"] == code
    assert site.claim() is None


@pytest.mark.slow
def test_pip_gets_the_arm_wheel_only_for_arm(stocked, tmp_path):
    def download(folder, *arguments):
        command = [sys.executable, "-m", "pip", "--isolated", "download", "--no-cache-dir", "--only-binary=:all:"]
        command += ["--disable-pip-version-check", f"--index-url={url}/simple/", f"--dest={tmp_path / folder}"]
        said = subprocess.run([*command, *arguments], capture_output=True, text=True).stderr
        return sorted(path.name for path in tmp_path.glob(f"{folder}/*")) or said

    with listening(stocked) as url:
        assert download("arm", "--platform=manylinux_2_28_aarch64", "demo", "lonely") == [
            "demo-2-cp39-abi3-manylinux_2_28_aarch64.whl",
            "lonely-1-cp39-abi3-manylinux_2_28_aarch64.whl",
        ]
        assert download("here", "demo") == ["demo-1-cp39-abi3-manylinux_2_28_x86_64.whl"]
        assert "No matching distribution found for lonely" in download("none", "lonely")


def test_a_branchs_new_wheel_replaces_only_that_of_its_own_platform(site):
    for version, platform in [("1", X86), ("1", ARM), ("2", ARM)]:
        build = publish(site, version, platform, "branch/main")
    page = site.anonymous.get(f"{build['index_url']}demo/", headers={"Accept": "application/vnd.pypi.simple.v1+json"})
    assert sorted(file["filename"] for file in page.json()["files"]) == [
        "demo-1-cp39-abi3-manylinux_2_28_x86_64.whl",
        "demo-2-cp39-abi3-manylinux_2_28_aarch64.whl",
    ]
    assert "tested under qemu" in site.browser().get(f"/wheels/{build['wheels'][0]['id']}").text


@pytest.mark.parametrize(
    ("system", "read_as"),
    [
        ("Amazon Linux 2023 on Graviton", "aarch64 Linux with glibc 2.34"),
        ("AWS Graviton3", "aarch64 Linux with glibc 2.28"),
        ("Ubuntu 22.04 on c7g.large", "aarch64 Linux with glibc 2.35"),
        ("Ubuntu 22.04 on m5.large", "x86_64 Linux with glibc 2.35"),
        ("Ubuntu 22.04 on g4dn.xlarge", "x86_64 Linux with glibc 2.35"),
        ("Ubuntu 24.04, NVIDIA GH200", "aarch64 Linux with glibc 2.39"),
        ("glibc 2.35 on Arm", "aarch64 Linux with glibc 2.35"),
        ("linux/arm64", "aarch64 Linux with glibc 2.28"),
        ("Docker on an Apple laptop", "aarch64 Linux with glibc 2.28"),
        ("Debian 12 in Docker on a MacBook Pro M3", "aarch64 Linux with glibc 2.36"),
        ("Debian 12 (linux/amd64) on Apple silicon", "x86_64 Linux with glibc 2.36"),
        ("Docker on an Intel Mac", "x86_64 Linux with glibc 2.28"),
        ("Alpine in Docker on a Mac", "Linux with musl, as in Alpine"),
        ("macOS 15 arm64", "macOS"),
    ],
)
def test_an_arm_machine_is_known_by_its_usual_names(stocked, system, read_as):
    answer = fit(stocked, system).json()
    assert answer["machine"][1] == read_as
    version = {"aarch64": "2", "x86_64": "1"}.get(read_as.split()[0])
    assert (answer["wheel"] and answer["wheel"]["version"]) == version


def test_an_unknown_system_on_arm_is_not_taken_for_linux(stocked):
    assert problem(fit(stocked, "FreeBSD 14 on Graviton"), 422)["code"] == "bad-machine"


def test_an_arm_server_is_offered_a_cpu_build_and_told_why_it_gets_no_other(site):
    publish(site, "1", X86)
    publish(site, "1", X86, variant="cu129", gpu=True)
    grace = {"system": "Ubuntu 24.04 aarch64", "cuda": "12.9", "driver": "580"}
    assert "no Linux on Arm builder for Python 3.8" in fit(site, "Graviton", python="3.8").json()["missing"]["obstacle"]
    [queued] = site.admin.post("/api/v1/builds", json=fit(site, **grace).json()["missing"]["request"]).json()["builds"]
    assert (queued["platform"], queued["python"], queued["variant"]) == (ARM, "3.12", "cpu")
    site.admin.post(f"/api/v1/builds/{queued['id']}/cancel")

    publish(site, "1", ARM)
    answer = fit(site, **grace).json()
    assert answer["wheel"]["filename"].endswith("aarch64.whl")
    assert "cannot be built with GPU on" in answer["missing"]["obstacle"]
