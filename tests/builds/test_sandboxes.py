import json
import os
import signal
import socket
import sys
from contextlib import closing

import docker
import pytest

from support import engine
from support.commands import PATIENCE_SECONDS, run, wait_for
from support.projects import make_wheel, scripted_project, write
from support.service import let_files_age
from support.stack import WAIT_FOR_RELEASE
from wheelyard.core.files import sha256_of
from wheelyard.core.settings import Settings
from wheelyard.workers.daemon.local_cleanup import collect_before_opening
from wheelyard.workers.runtime.resources import WorkerResources

pytestmark = pytest.mark.sandbox

LOOK_AROUND = """
import getpass, glob, socket
def attempt(action):
    try:
        return action()
    except OSError as error:
        return type(error).__name__
status = dict(line.split(":", 1) for line in open("/proc/self/status"))
files["seen.json"] = json.dumps({{
    "connect": attempt(lambda: str(socket.create_connection(("127.0.0.1", {port}), 3))),
    "localhost": socket.gethostbyname("localhost"),
    "full_name": socket.getfqdn(),
    "interfaces": [name for _, name in socket.if_nameindex()],
    "environments": [attempt(lambda: open(path).read()) for path in glob.glob("/proc/[0-9]*/environ")],
    "data": attempt(lambda: open({secret!r}).read()),
    "through_proc": attempt(lambda: open("/proc/1/root" + {secret!r}).read()),
    "write": [attempt(lambda: str(open(path, "w"))) for path in ["/x", "/env/x", sys.base_prefix + "/x"]],
    "docker": glob.glob("/var/run/docker.sock") + glob.glob("/run/docker.sock"),
    "user": [os.getuid(), subprocess.check_output(["id", "-un"], text=True).strip(), socket.gethostname()],
    "rights": [status[key].strip() for key in ("CapEff", "CapPrm", "NoNewPrivs")],
    "umask": os.umask(0),
    "env": dict(os.environ),
}})
"""


def start_waiting_build(wheelyard, tmp_path, **settings):
    process = wheelyard.start("build", scripted_project(tmp_path / "app", WAIT_FOR_RELEASE), "--json", **settings)
    assert any("waiting to be released" in line for line in process.stderr)
    return process


def test_build_code_sees_nothing_of_the_worker(wheelyard, tmp_path, each_sandbox):
    secret = write(wheelyard.data, {"secret": "data-secret"}) / "secret"
    wheelyard.variables["DEPLOY_KEY"] = "environment-secret"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        script = LOOK_AROUND.format(port=listener.getsockname()[1], secret=str(secret))
        outcome = wheelyard.build(scripted_project(tmp_path / "app", script), sandbox=each_sandbox, jobs=3)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    report = outcome.member("seen.json").decode()
    seen = json.loads(report)
    assert "-secret" not in report
    assert "WHEELYARD_" not in report
    assert seen["connect"] == "ConnectionRefusedError"
    assert seen["localhost"] == "127.0.0.1"
    assert seen["full_name"] == {"docker": "wheelyard", "bubblewrap": "localhost"}[each_sandbox]
    assert seen["data"] == "FileNotFoundError"
    assert seen["docker"] == []
    assert "eth0" not in seen["interfaces"]
    assert set(seen["write"]) <= {"OSError", "PermissionError"}
    assert seen["user"] == [os.geteuid() or 61000, "builder", "wheelyard"]
    assert seen["rights"] == ["0" * 16, "0" * 16, "1"]
    assert seen["umask"] == 0o22
    expected = {
        "MAKEFLAGS": "-j3",
        "CMAKE_BUILD_PARALLEL_LEVEL": "3",
        "MAX_JOBS": "3",
        "LC_ALL": "C.UTF-8",
        "TZ": "UTC",
    }
    assert seen["env"].items() >= {**expected, "SOURCE_DATE_EPOCH": "315619200"}.items()
    assert engine.containers_of(wheelyard.data) == []
    assert list((wheelyard.data / "work").iterdir()) == []


def test_a_link_among_the_outputs_is_not_followed(wheelyard, tmp_path, each_sandbox):
    private = make_wheel(tmp_path / "private", "private", "1.0")
    private.chmod(0o600)
    script = f"os.symlink({str(private)!r}, os.path.join(output, {private.name!r}))"
    outcome = wheelyard.build(scripted_project(tmp_path / "app", script), sandbox=each_sandbox)
    assert outcome.code == 1
    assert outcome.error["code"] == "output-not-a-file"
    assert not (tmp_path / "wheelhouse").exists()
    assert list(wheelyard.data.rglob(sha256_of(private))) == []
    assert private.stat().st_mode & 0o777 == 0o600
    assert private.stat().st_uid == os.geteuid()


def test_the_time_limit_ends_a_build(wheelyard, tmp_path, each_sandbox):
    project = scripted_project(tmp_path / "app", WAIT_FOR_RELEASE)
    assert wheelyard.run("image", "build", sandbox=each_sandbox).code == 0
    outcome = wheelyard.build(project, sandbox=each_sandbox, timeout_seconds=4)
    assert outcome.code == 1
    assert outcome.error["code"] == "timed-out"
    assert engine.containers_of(wheelyard.data) == []


@pytest.mark.parametrize("number", [signal.SIGINT, pytest.param(signal.SIGHUP, marks=pytest.mark.long)])
def test_a_signal_ends_the_sandbox_and_leaves_nothing(wheelyard, tmp_path, each_sandbox, number):
    wheelyard.program = ["env", "--default-signal=HUP", *wheelyard.program]  # the tests may run under nohup
    with start_waiting_build(wheelyard, tmp_path, sandbox=each_sandbox) as process:
        process.send_signal(number)
        [build] = json.loads(process.communicate()[0])["builds"]
    assert process.returncode == 1
    assert build["status"] == "cancelled"
    assert engine.containers_of(wheelyard.data) == []
    assert list((wheelyard.data / "work").iterdir()) == []


@pytest.mark.docker
def test_what_a_killed_command_left_goes_at_the_next_start(wheelyard, tmp_path):
    with start_waiting_build(wheelyard, tmp_path, sandbox="docker") as process:
        process.kill()
    assert engine.containers_of(wheelyard.data) != []
    assert wheelyard.build(tmp_path / "nothing", sandbox="docker").code == 2
    wait_for(lambda: engine.containers_of(wheelyard.data) == [])
    assert list((wheelyard.data / "work").iterdir()) == []


@pytest.mark.docker
def test_retention_removes_the_containers_of_a_killed_command_with_its_folder(wheelyard, tmp_path):
    with start_waiting_build(wheelyard, tmp_path, sandbox="docker") as process:
        process.kill()
    assert engine.containers_of(wheelyard.data) != []
    resources = WorkerResources(Settings(data=wheelyard.data, cache=tmp_path / "cache", sandbox="docker"))
    let_files_age()
    # Only the first removal: later ones are of images, which other tests share.
    assert "/work/command-" in next(collect_before_opening(None, resources, dry_run=False)).name
    wait_for(lambda: engine.containers_of(wheelyard.data) == [])


@pytest.mark.docker
def test_a_container_is_auto_removed_labelled_and_limited(wheelyard, tmp_path):
    with start_waiting_build(wheelyard, tmp_path, sandbox="docker", memory_limit="1GiB", process_limit=99) as process:
        containers = wait_for(lambda: engine.containers_of(wheelyard.data))
        process.terminate()
    expected = {"AutoRemove": True, "NetworkMode": "none", "Memory": 2**30, "PidsLimit": 99, "CapDrop": ["ALL"]}
    for container in containers:
        assert container.attrs["HostConfig"].items() >= expected.items()
        assert not container.attrs["Config"]["User"].startswith("0:")


@pytest.mark.docker
def test_running_out_of_memory_is_named(wheelyard, tmp_path):
    project = scripted_project(tmp_path / "app", "hoard = b'x' * (600 << 20)")
    outcome = wheelyard.build(project, sandbox="docker", memory_limit="200MiB")
    assert outcome.code == 1
    assert outcome.error["code"] == "out-of-memory"


@pytest.mark.docker
def test_the_image_compiles_under_a_plain_docker_run(wheelyard):
    builder = wheelyard.run("image", "build", sandbox="docker").stdout.split()[0]
    script = "echo 'int main(){return 0;}' | g++ -xc++ - -o /tmp/a && /tmp/a && cmake --version && ninja --version"
    with closing(docker.from_env()) as client:
        output = client.containers.run(
            builder, ["sh", "-c", f"{script} && ccache -V && auditwheel -V"], remove=True, network_mode="none"
        )
    assert b"auditwheel" in output


def test_without_an_engine_bubblewrap_takes_over_and_says_so(wheelyard, tmp_path, bubblewrap_refusal):
    wheelyard.variables["DOCKER_HOST"] = f"unix://{tmp_path}/no-engine.sock"
    outcome = wheelyard.build(scripted_project(tmp_path / "app"), sandbox="auto")
    assert outcome.code == (3 if bubblewrap_refusal else 0)
    assert "No Docker engine answers" in outcome.log
    assert "no memory limit" in outcome.log


def test_with_no_working_sandbox_nothing_runs(wheelyard, tmp_path):
    # Stands in for a kernel that refuses namespaces.
    write(tmp_path, {"bin/bwrap": "#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2; exit 1"})
    (tmp_path / "bin/bwrap").chmod(0o755)
    wheelyard.variables |= {
        "DOCKER_HOST": f"unix://{tmp_path}/none.sock",
        "PATH": f"{tmp_path}/bin:{os.environ['PATH']}",
    }
    project = write(tmp_path / "app", {"setup.py": f"open({str(tmp_path / 'ran')!r}, 'w')"})
    outcome = wheelyard.build(project, sandbox="auto")
    assert outcome.code == 3
    assert outcome.error["code"] == "no-sandbox"
    assert not (tmp_path / "ran").exists()


START_AND_END = """
import os, pathlib, subprocess, sys, threading, time
from wheelyard.core.errors import CancelledError
from wheelyard.core.progress import Progress
from wheelyard.core.settings import Settings
from wheelyard.core.targets import Target
from wheelyard.workers.builder.setup import default_builder_image
from wheelyard.workers.runtime.resources import WorkerResources
from wheelyard.workers.sandbox.interface import Job, Limits, Mount, User

folder, how = pathlib.Path(sys.argv[1]), sys.argv[2]
mounts = [Mount(folder, f"/many/{number}") for number in range(300)]  # they take a while
image, progress = default_builder_image(Target("3.12")), Progress(print)
job = Job(image, ["/usr/bin/sleep", "900"], {}, mounts, "/", User.for_sandboxes(), Limits(1 << 30, 99, 900), "test")

class Interrupted(subprocess.Popen):
    def __enter__(self):
        children = pathlib.Path(f"/proc/{self.pid}/task/{self.pid}/children")
        while not any(open(f"/proc/{pid}/comm").read() == "bwrap\\n" for pid in children.read_text().split()):
            pass
        time.sleep(0.01)
        if how == "worker dies with its output open":  # as while its other threads are still ending
            Popen(["cat"], stdin=self.stdout, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        progress.stop(CancelledError()) if how == "cancelled" else os._exit(0)
        return self

sandbox = WorkerResources(Settings(data=folder, sandbox="bubblewrap")).sandbox
sandbox.prepare(image, progress)
Popen, subprocess.Popen = subprocess.Popen, Interrupted
try:
    sandbox.run(job, print, progress)
except CancelledError:
    pass
"""


@pytest.mark.parametrize("how", ["cancelled", "worker dies", "worker dies with its output open"])
def test_a_bubblewrap_that_is_still_making_its_mounts_is_not_left_running(tmp_path, how, bubblewrap_refusal):
    if bubblewrap_refusal:
        pytest.skip(bubblewrap_refusal)
    try:
        run(sys.executable, "-c", START_AND_END, tmp_path, how, timeout=PATIENCE_SECONDS)
        wait_for(lambda: engine.bubblewraps_of(tmp_path) == [])
    finally:
        for pid in engine.bubblewraps_of(tmp_path):
            os.kill(pid, signal.SIGKILL)
