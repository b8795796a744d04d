"""Podman and a recent Docker, as root and rootless, beside the machine's Docker and bubblewrap."""

import json
import os
import shutil
import signal
import sys
import uuid
from contextlib import ExitStack
from functools import cache
from pathlib import PurePosixPath

import pytest
from compatibility.locks import OWN_IMAGE, own_image, stored_lock

from support.commands import run, wait_for
from support.download_servers import DownloadServer, trusted_bundle
from support.private_engines import private_engine
from support.programs import installed
from support.projects import c_project, scripted_project, write
from support.stack import WAIT_FOR_RELEASE
from wheelyard.core.errors import ServiceError
from wheelyard.core.progress import Progress
from wheelyard.core.settings import Settings
from wheelyard.core.targets import Target
from wheelyard.images.archive import Archive
from wheelyard.images.layers import bare_image
from wheelyard.images.store import StoredLayer
from wheelyard.workers.builder.setup import default_builder_image
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.runtime.resources import WorkerResources
from wheelyard.workers.sandbox import docker_engine, trial
from wheelyard.workers.sandbox.docker_images import EngineImages

pytestmark = pytest.mark.sandbox

AS_ROOT = ("podman", "containerd")
ENGINES = (*AS_ROOT, "rootless-podman", "rootless-containerd")

# A build behaves alike whichever uid it has: it has the same name, and tar does not try to restore owners.
AS_AN_ORDINARY_USER = """
import os, subprocess
assert subprocess.check_output(["id", "-un"]) == b"builder\\n"
subprocess.run("tar -cf /tmp/a.tar --owner=7 --group=7 setup.py && tar -xf /tmp/a.tar -C /tmp", shell=True, check=True)
assert "CapEff:\\t" + "0" * 16 in open("/proc/self/status").read()
"""

# The command as it was when it wrote a manifest's digest into the lock.
RECORDING_THE_ENGINES_ID = """
import runpy
from wheelyard.workers.sandbox.docker_images import EngineImages
EngineImages._configuration_digest = lambda self, name, found, progress: found["Id"]
runpy.run_module("wheelyard", run_name="__main__")
"""


@pytest.fixture(scope="module")
def started():
    """Gives the engine of a name, which the tests then share."""
    with ExitStack() as engines:
        yield cache(lambda name: engines.enter_context(private_engine(name)))


def sandbox_check(wheelyard, server, **settings):
    outcome = wheelyard.run("doctor", "--json", conda_channel=server.url, python_index=server.index, **settings)
    return json.loads(outcome.stdout)["checks"][0]


def containers_in(engine):
    with engine.client() as client:
        return client.api.containers(all=True)


def test_doctor_runs_a_container_on_podman(started, server, tmp_path):
    check = sandbox_check(started("podman").wheelyard(), server, cache=tmp_path / "cache")
    assert (check["status"], check["message"][:7]) == ("ok", "Podman ")
    assert containers_in(started("podman")) == []


@pytest.mark.docker
def test_an_engine_that_cannot_see_the_data_folder_is_refused_or_replaced(
    wheelyard, server, tmp_path, quickest_sandbox
):
    settings = {"engine_paths": f"{tmp_path}={tmp_path}/elsewhere", "cache": tmp_path / "cache"}
    refused = sandbox_check(wheelyard, server, sandbox="docker", **settings)
    assert refused["status"] == "error"
    assert "does not see the data and cache folders" in refused["message"]
    assert "WHEELYARD_ENGINE_PATHS" in refused["hint"]
    del settings["cache"]
    replaced = WorkerResources(Settings(data=wheelyard.data, **settings)).sandbox
    assert (replaced.name, "does not see the data" in replaced.notice) == ("bubblewrap", True)


@pytest.mark.long
@pytest.mark.docker
@pytest.mark.timeout(3600)
def test_every_sandbox_gives_the_same_bytes(started, wheelyard, tmp_path):
    def built(command, **settings):
        project = c_project(command.folder / "app", before=AS_AN_ORDINARY_USER)
        command.folder.chmod(0o700)
        outcome = command.build(project, **settings)
        assert "The engine wants every layer" not in outcome.log
        assert "import demo: ok" in outcome.log, outcome.log
        return outcome.sha256

    hashes = {name: built(wheelyard, sandbox=name, data=tmp_path / name) for name in ("docker", "bubblewrap")}
    hashes |= {name: built(started(name).wheelyard()) for name in (*ENGINES, "userns-remap")}
    print(json.dumps(hashes, indent=2))
    assert len(set(hashes.values())) == 1


@pytest.mark.long
@pytest.mark.parametrize("name", [*ENGINES, "userns-remap"])
def test_a_download_is_recorded(started, name):
    wheelyard = started(name).wheelyard()
    with DownloadServer(wheelyard.folder / "served") as origin:
        script = f"import urllib.request; files['a'] = urllib.request.urlopen({origin.add('a', 'content')!r}).read()"
        project, trusted = scripted_project(wheelyard.folder / "fetching", script), trusted_bundle(wheelyard.folder)
        assert wheelyard.build(project, "--allow-host", origin.host, ca_bundle=trusted).member("a") == b"content"


@pytest.mark.long
@pytest.mark.parametrize("name", ENGINES)
def test_a_failure_and_a_cancel_end_the_build_and_leave_nothing(started, name):
    wheelyard = started(name).wheelyard()
    assert wheelyard.build(scripted_project(wheelyard.folder / "bad", "sys.exit(1)")).error["code"] == "build-failed"
    with wheelyard.start("build", scripted_project(wheelyard.folder / "app", WAIT_FOR_RELEASE), "--json") as process:
        assert any("waiting to be released" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert json.loads(process.communicate(timeout=60)[0])["builds"][0]["status"] == "cancelled"
    assert containers_in(started(name)) == []
    assert list((wheelyard.data / "work").iterdir()) == []


@pytest.mark.long
@pytest.mark.parametrize("name", ENGINES)
def test_the_memory_limit_holds_or_the_log_says_that_it_does_not(started, name):
    wheelyard = started(name).wheelyard()
    project = scripted_project(wheelyard.folder / "app", "hoard = b'x' * (600 << 20)")
    outcome = wheelyard.build(project, memory_limit="200MiB")
    if name not in AS_ROOT and "enforces no memory limit" in outcome.log:
        assert outcome.code == 0
    else:
        assert outcome.error["code"] == "out-of-memory"


@pytest.mark.long
def test_what_a_killed_command_leaves_in_podman_is_removed_by_the_next(started):
    engine = started("podman")
    wheelyard = engine.wheelyard()
    with wheelyard.start("build", scripted_project(wheelyard.folder / "app", WAIT_FOR_RELEASE)) as process:
        assert any("waiting to be released" in line for line in process.stderr)
        process.kill()
    with engine.client() as client:
        for container in client.containers.list():
            container.kill()  # as its time limit would
    wait_for(lambda: wheelyard.run("image", "build", engine_timeout_seconds=10).code == 0 and not containers_in(engine))


@pytest.mark.long
@pytest.mark.parametrize("name", ["rootless-podman", "rootless-containerd"])
def test_another_users_rootless_engine_is_named_as_the_cause(started, name, wheelyard, server):
    wheelyard.variables["DOCKER_HOST"] = started(name).url
    refused, replaced = (sandbox_check(wheelyard, server, sandbox=sandbox) for sandbox in ("docker", "auto"))
    assert (refused["status"], "it is rootless" in refused["message"]) == ("error", True)
    assert (replaced["status"], "Builds run in bubblewrap" in replaced["message"]) == ("warning", True)


@pytest.mark.long
@pytest.mark.parametrize("name", AS_ROOT)
def test_an_image_is_listed_and_removed_and_a_damaged_one_is_not_kept(started, name, tmp_path):
    def archive():
        tag, labels = f"wheelyard/test:{uuid.uuid4().hex[:8]}", {"dev.wheelyard.image": "test"}
        folder = write(tmp_path / tag[-8:], {"file": tag})
        return Archive(tag, {"Labels": labels}, [StoredLayer(folder, PurePosixPath("/"))]), folder

    with started(name).client() as client:
        images = EngineImages(client.api, client.api, None, tmp_path, named_by_manifest=False)
        (sound, _), (damaged, folder) = archive(), archive()
        images.load(sound, Progress(print))
        write(folder, {"file": damaged.tag.upper()})
        with pytest.raises(ServiceError, match="did not load"):
            images.load(damaged, Progress(print))
        assert [image.tag for image in images.ours() if "/test:" in str(image.tag)] == [sound.tag]
        assert images.remove(sound.tag)
        assert not images.has(sound.tag)


@pytest.mark.long
@pytest.mark.parametrize("name", AS_ROOT)
def test_a_released_lock_with_an_own_image_gives_its_wheel_on_another_store(started, name, server):
    wheelyard = started(name).wheelyard()
    lock = stored_lock("revision-2-own-image", wheelyard.folder, server)
    with own_image(wheelyard):
        outcome = lock.rebuild(wheelyard)
    assert outcome.sha256 == lock.document["wheels"][0]["sha256"]


@pytest.mark.long
@pytest.mark.docker
def test_an_own_image_has_one_id_on_both_stores_and_the_older_id_still_matches(started, wheelyard, tmp_path):
    containerd = started("containerd").wheelyard()
    project, recipe = c_project(tmp_path / "app"), write(tmp_path, {"r.toml": f"image = '{OWN_IMAGE}'"}) / "r.toml"
    with own_image(wheelyard), own_image(containerd):
        classic, newer = (each.build(project, "--recipe", recipe, sandbox="docker") for each in (wheelyard, containerd))
        assert (newer.sha256, newer.lock["digest"]) == (classic.sha256, classic.lock["digest"])

        earlier = started("containerd").wheelyard()
        earlier.program = [sys.executable, "-c", RECORDING_THE_ENGINES_ID]
        built = earlier.build(project, "--recipe", recipe)
        assert built.lock["inputs"]["own_image"]["id"] != newer.lock["inputs"]["own_image"]["id"]
        rebuild = ("rebuild", f"{built.wheel}.lock.json", "--json", "--allow-image")
        assert containerd.run(*rebuild).sha256 == built.sha256
        with started("containerd").client() as client:
            client.images.get(trial.TAG).tag(OWN_IMAGE)
        assert containerd.run(*rebuild).error["code"] == "image-changed"


@pytest.mark.long
@pytest.mark.docker
def test_a_build_works_through_a_file_share(wheelyard, tmp_path):
    """A FUSE mirror stands in for a VM's file share: files cross it, and pipes do not."""
    if os.geteuid() != 0 or not shutil.which("bindfs"):
        pytest.skip("this needs root, and Debian's bindfs")
    wheelyard.data.mkdir()
    (share := tmp_path / "share").mkdir()
    run("bindfs", wheelyard.data, share)
    try:
        settings = {"sandbox": "docker", "engine_paths": f"{wheelyard.data}={share}", "timeout_seconds": 90}
        outcome = wheelyard.build(c_project(tmp_path / "app"), **settings)
    finally:
        run("umount", share)
    assert (outcome.code, "import demo: ok" in outcome.log) == (0, True), outcome.log


def gpu_context(engine, folder, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", engine.url)
    monkeypatch.setattr(docker_engine, "GPU_DEVICES", [folder])
    (folder / "work").mkdir(exist_ok=True)
    resources = WorkerResources(Settings(data=folder, sandbox="docker"))
    return BuildContext.create(resources, folder / "work", "test", Progress(print))


@pytest.mark.long
@pytest.mark.parametrize("name", AS_ROOT)
def test_a_gpu_that_cdi_describes_is_found_and_its_driver_loads(started, name, tmp_path, monkeypatch):
    """The engine and its CDI are real. An empty library and a script stand in for NVIDIA's driver and toolkit."""
    engine = started(name)
    assert not gpu_context(engine, tmp_path, monkeypatch).resources.sandbox.has_gpu
    run("gcc", "-shared", "-nostdlib", "-Wl,-soname,libcuda.so.1", "-xc", "/dev/null", "-o", tmp_path / "libcuda.so.1")
    hook = """
        root=$(jq -r .root.path "$(jq -r .bundle)/config.json")
        mkdir -p "$root/etc/ld.so.conf.d"
        echo /opt/driver >"$root/etc/ld.so.conf.d/00-nvcr.conf"
        /sbin/ldconfig -X -r "$root"
    """
    driver = "/opt/driver/libcuda.so.1"
    path = f"PATH={installed('podman')}/bin:/usr/bin"
    edits = {
        "mounts": [{"hostPath": str(tmp_path / "libcuda.so.1"), "containerPath": driver, "options": ["bind", "ro"]}],
        "hooks": [{"hookName": "createContainer", "path": "/bin/sh", "args": ["sh", "-ec", hook], "env": [path]}],
    }
    spec = {"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": [{"name": "all", "containerEdits": edits}]}
    write(engine.folder, {"cdi/nvidia.json": json.dumps(spec)})
    context = gpu_context(engine, tmp_path, monkeypatch)
    assert context.resources.sandbox.has_gpu
    context.runner.prepare(image := bare_image(default_builder_image(Target("3.12"))))
    said, load = [], "from ctypes import CDLL; print(CDLL('libcuda.so.1') and CDLL('libX11.so.6') and 'loaded')"
    context.runner.run(image, ["python", "-c", load], failure=AssertionError, gpu=True, watch=said.append)
    assert "loaded" in "".join(said)


@pytest.mark.long
def test_a_gpu_that_only_the_hook_offers_is_found(tmp_path, monkeypatch):
    with private_engine("containerd", programs_of_the_host=["nvidia-container-runtime-hook"]) as engine:
        assert gpu_context(engine, tmp_path, monkeypatch).resources.sandbox.has_gpu
