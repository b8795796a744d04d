import json
import os

import pytest

from support.projects import write
from support.servers import free_port
from wheelyard.core.settings import Settings
from wheelyard.workers.daemon.doctor import Doctor
from wheelyard.workers.runtime.resources import WorkerResources


def examine(wheelyard, server, **settings):
    write(server.folder, {"conda/noarch/repodata.json": "{}", "simple/pip/index.html": ""})
    mirrors = {"conda_channel": f"{server.url}/conda", "python_index": server.index}
    outcome = wheelyard.run("doctor", "--json", **mirrors | settings)
    return outcome.code, {check["name"]: check for check in json.loads(outcome.stdout)["checks"]}


@pytest.mark.docker
def test_a_sound_machine_passes(wheelyard, server):
    code, checks = examine(wheelyard, server)
    assert code == 0
    assert checks["sandbox"]["message"][:7] == "Docker "
    assert checks["python index"]["status"] == "ok"


def test_each_fault_is_named_with_its_remedy(wheelyard, server, tmp_path):
    # No GPU is at hand, so a script answers for one.
    (write(tmp_path / "bin", {"nvidia-smi": "#!/bin/sh\necho 550.54.15"}) / "nvidia-smi").chmod(0o755)
    wheelyard.variables = {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}", "DOCKER_HOST": f"unix://{tmp_path}/none"}
    faults = {"redis_url": f"redis://:hunter2@127.0.0.1:{free_port()}", "python_index": f"{server.url}/absent"}
    code, checks = examine(wheelyard, server, sandbox="docker", disk_reserve="1PB", **faults)
    errors = {name for name, check in checks.items() if check["status"] == "error" and check["hint"]}
    assert code == 3
    assert errors == {"sandbox", "cores", "memory", "data", "cache", "redis", "python index"}
    assert checks["gpu"]["message"] == "Driver 550.54.15 is too old for CUDA 13.0 to 13.2."
    assert "hunter2" not in str(checks)


@pytest.mark.slow
def test_each_upstream_index_is_checked(tmp_path, server):
    write(server.folder, {"simple/pip/index.html": ""})
    server.require_login("me", "secret")
    right, wrong = (server.url.replace("://", f"://me:{password}@") for password in ("secret", "secreted"))
    upstreams = f"{right}/simple, a={wrong}/other, b={right}/absent"
    local = {"data": tmp_path, "python_index": server.index, "conda_channel": server.url}
    doctor = Doctor(WorkerResources(Settings(upstream_indexes=upstreams, **local)))
    checks = [check for check in doctor.examine() if check.name == "upstream index"]
    assert [check.status for check in checks] == ["ok", "error", "warning"]
    assert "secret" not in str(checks)
