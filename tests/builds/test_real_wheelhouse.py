"""The requirements of a real application, the storage server Kinto."""

import json
import subprocess
import zipfile

import httpx
import pytest

from support.commands import HOST_PYTHON, ROOT, pip
from support.servers import free_port

pytestmark = [pytest.mark.sandbox, pytest.mark.long, pytest.mark.timeout(3600)]
REQUIREMENTS = ROOT / "examples/application/requirements.txt"


def make(wheelyard, *options):
    outcome = wheelyard.run("wheelhouse", REQUIREMENTS, "--json", *options)
    assert outcome.code == 0, outcome.log
    return json.loads(outcome.stdout)["packages"]


def binaries_of(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return [archive.read(name) for name in archive.namelist() if name.endswith(".so")]


def store_and_read_a_record(programs, folder):
    """Its accounts use bcrypt, and its schemas rpds-py. Both are in Rust."""
    settings, port = ["--ini", folder / "kinto.ini"], str(free_port())
    start = [programs / "kinto", "start", *settings, "--port", port]
    subprocess.run([programs / "kinto", "init", *settings, "--backend=memory", "--cache-backend=memory"], check=True)
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}/v1", transport=httpx.HTTPTransport(retries=8), timeout=60)
    with subprocess.Popen(start, env={"PATH": str(programs)}) as server, client:
        try:
            client.put("/accounts/admin", json={"data": {"password": "secret"}}).raise_for_status()
            client.auth = ("admin", "secret")
            for path in ("/buckets/b", "/buckets/b/collections/c"):
                client.put(path).raise_for_status()
            client.put("/buckets/b/collections/c/records/r", json={"data": {"answer": 42}}).raise_for_status()
            return client.get("/buckets/b/collections/c/records/r").json()["data"]["answer"]
        finally:
            server.terminate()


def test_all_of_it_is_built_from_source_installs_with_no_index_and_runs(wheelyard, host_venv, tmp_path):
    packages = make(wheelyard, "--python", HOST_PYTHON, "--from-source", "all", "--out", "out")
    installed = [each for each in packages if each["is_installed"]]
    assert (len(installed), {each["origin"] for each in installed}) == (48, {"built"})
    binaries = [found for each in installed if (found := binaries_of(tmp_path / "out" / each["wheel"]["filename"]))]
    assert len(binaries) >= 8
    assert any(b"/rustc/" in binary for found in binaries for binary in found)

    offline = ["--no-index", "--only-binary=:all:", "--find-links", tmp_path / "out", "--require-hashes"]
    pip(host_venv, "install", *offline, "-r", tmp_path / "out/requirements.txt")
    assert store_and_read_a_record(host_venv.parent, tmp_path) == 42


def test_free_threaded_python_builds_only_what_has_no_wheel_and_only_once(wheelyard, host_venv, tmp_path):
    first = make(wheelyard, "--python", "3.14t")
    target = ["--python-version=3.14", "--abi=cp314t", "--only-binary=:all:", "--no-deps", "--dry-run", "--target=none"]
    target += [f"--platform=manylinux{tag}_x86_64" for tag in ("2014", *(f"_2_{minor}" for minor in range(17, 29)))]

    def has_wheel(package):
        try:
            return bool(pip(host_venv, "install", *target, f"{package['name']}=={package['version']}"))
        except AssertionError:
            return False

    built = [each for each in first if each["origin"] == "built"]
    assert {"markupsafe", "python-rapidjson"} <= {each["name"] for each in built}
    assert [each["name"] for each in built if has_wheel(each) or each["reused"]] == []
    assert has_wheel(next(each for each in first if each["name"] == "cffi"))
    again = make(wheelyard, "--python", "3.14t")
    assert [(each["wheel"], each["reused"]) for each in again if each["origin"] == "built"] == [
        (each["wheel"], True) for each in built
    ]


def test_an_arm_set_is_downloaded_or_cross_compiled_and_imported_under_qemu(wheelyard, host_venv, tmp_path):
    """bottleneck is compiled against NumPy's headers, and crcmod has never had a wheel."""
    (tmp_path / "wanted.txt").write_text("bottleneck==1.4.2\ncrcmod==1.7\nmarkupsafe")
    outcome = wheelyard.run(
        "wheelhouse", "wanted.txt", "--platform=linux_aarch64", "--from-source=bottleneck", "--json"
    )
    assert outcome.code == 0, outcome.log
    record = json.loads(outcome.stdout)
    installed = {each["name"]: each for each in record["packages"] if each["is_installed"]}
    origins = {"bottleneck": "built", "crcmod": "built", "markupsafe": "published", "numpy": "published"}
    assert ({name: each["origin"] for name, each in installed.items()}, record["findings"]) == (origins, [])
    for each in installed.values():
        binaries = binaries_of(tmp_path / "wheelhouse" / each["wheel"]["filename"])
        assert {binary[18] for binary in binaries} == {183}, "ELF's number for Arm"
    assert "platform_machine" in (tmp_path / "wheelhouse/pylock.toml").read_text()

    target = ["--python-version=3.12", "--only-binary=:all:", "--dry-run", "--target=none", "--no-index"]
    target += [f"--platform=manylinux_2_{minor}_aarch64" for minor in (17, 28)]
    folder = tmp_path / "wheelhouse"
    pip(host_venv, "install", *target, "--find-links", folder, "--require-hashes", "-r", folder / "requirements.txt")
