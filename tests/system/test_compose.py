"""The compose file on the real engine. A local image stands in for the base images, which cannot always be pulled."""

import json
import os
import ssl
import uuid
from contextlib import closing

import docker
import pytest

from support.commands import HOST_PYTHON, ROOT, pip, run, wait_for
from support.programs import installed
from support.projects import write
from support.stack import Api
from wheelyard.core.progress import Progress
from wheelyard.core.settings import Settings
from wheelyard.core.targets import Target
from wheelyard.recipes.plans import Plan
from wheelyard.workers.builder.packages import PackageSolver
from wheelyard.workers.builder.setup import default_builder_image
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.runtime.resources import WorkerResources

pytestmark = [pytest.mark.sandbox, pytest.mark.docker]


@pytest.fixture
def client():
    with closing(docker.from_env(timeout=600)) as connected:
        yield connected


@pytest.fixture
def stand_in(tmp_path, client):
    """Python, git, ssh and Redis, trusting this machine's certificates. STAND_IN names another base for it."""
    context = BuildContext.create(
        WorkerResources(Settings(data=tmp_path, sandbox="docker")), tmp_path, "test", Progress(print)
    )
    if not (base := os.environ.get("STAND_IN")):
        tools = PackageSolver(context.settings, context.progress).standalone_layer(Plan(), ["openssh", "redis-server"])
        image = default_builder_image(Target("3.12"), added=[tools])
        context.resources.sandbox.prepare(image, context.progress, whole=True)
        base = image.tag
    trusted = "".join(map(ssl.DER_cert_to_PEM_cert, context.resources.downloader.trust.get_ca_certs(True)))
    dockerfile = f"FROM {base}\nCOPY ca.pem /\nENV SSL_CERT_FILE=/ca.pem PIP_CERT=/ca.pem"
    write(tmp_path / "base", {"Dockerfile": dockerfile, "ca.pem": trusted})
    name = f"wheelyard-test/base:{uuid.uuid4().hex[:8]}"
    client.images.build(path=str(tmp_path / "base"), tag=name, rm=True)
    yield name
    client.images.remove(name)


def compose_environment(folder, **variables):
    """Variables with which `docker compose` is Compose v2, whatever this machine has."""
    prefix = installed("docker-compose 2.*", "docker-cli")
    write(folder / "docker", {"config.json": json.dumps({"cliPluginsExtraDirs": [str(prefix / "bin")]})})
    own = {"PATH": f"{prefix}/bin:{os.environ['PATH']}", "DOCKER_CONFIG": str(folder / "docker")}
    with closing(docker.from_env()) as client:
        return {**os.environ, **own, "DOCKER_API_VERSION": client.api.api_version, **variables}


def assert_a_proxy_on_the_host_is_trusted(api):
    def status(client, **headers):
        return api.http.get("/api/v1/builds", headers={"X-Forwarded-For": client, **headers}).status_code

    assert [status("192.0.2.1", Authorization=f"Bearer wrong-{number}") for number in range(12)][-1] == 429
    assert status("192.0.2.2") == 200
    build = api.http.get("/api/v1/builds/1", headers={"X-Forwarded-Proto": "https"}).json()
    assert build["wheels"][0]["url"].startswith("https://")


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_the_compose_file_builds_wheels_with_two_workers(stand_in, client, host_venv, tmp_path, server):
    api, project = Api(), f"wheelyard-test-{uuid.uuid4().hex[:8]}"
    # Compose asks a registry for the service's image before it builds it. This one has none.
    image = f"{server.url.removeprefix('http://')}/{project}"
    images = {"BASE_IMAGE": stand_in, "REDIS_IMAGE": stand_in, "SERVICE_IMAGE": image}
    env = compose_environment(tmp_path, LISTEN_ON=f"127.0.0.1:{api.port}", **images)
    env["DOCKER_BUILDKIT"] = "0"  # BuildKit asks a registry about a base image, even one that is here

    def compose(*arguments, **options):
        return run("docker", "compose", "--project-name", project, *arguments, cwd=ROOT, env=env, **options)

    def containers():
        return client.containers.list(filters={"label": f"com.docker.compose.project={project}"})

    try:
        assert compose("version", "--short").startswith("2.")
        compose("up", "--detach", "--scale", "worker=2")
        del api.http.headers["Authorization"]
        wait_for(api.answers)
        assert api.http.get("/api/v1/builds").status_code == 401
        token = compose("exec", "-T", "api", "cat", "/data/admin-token")
        api.http.headers["Authorization"] = f"Bearer {token}"
        wait_for(lambda: [worker["slot_memory"] < worker["memory"] / 2 for worker in api.workers()] == [True, True])
        api.add_project("pypi:markupsafe==3.0.4", "markupsafe")
        pythons = [HOST_PYTHON, "3.12" if HOST_PYTHON != "3.12" else "3.11"]
        builds = [
            api.ended(build["id"]) for build in api.post("/builds", project="markupsafe", python=pythons)["builds"]
        ]
        assert len({build["worker"] for build in builds}) == 2
        pip(host_venv, "install", "--index-url", f"http://__token__:{token}@127.0.0.1:{api.port}/simple/", "markupsafe")
        assert run(host_venv, "-c", "from markupsafe import _speedups, escape; print(escape('<'))") == "&lt;"
        assert_a_proxy_on_the_host_is_trusted(api)
        print("Built:", *(f"{wheel['filename']} {wheel['sha256']}" for build in builds for wheel in build["wheels"]))

        wait_for(lambda: {each.attrs["State"]["Health"]["Status"] for each in containers()} == {"healthy"})
        services = [(each.labels["com.docker.compose.service"], each) for each in containers()]
        assert sorted(name for name, each in services if "docker.sock" in str(each.attrs["Mounts"])) == ["worker"] * 2
        assert [name for name, each in services if any(each.ports.values())] == ["api"]
        assert {each.attrs["HostConfig"]["RestartPolicy"]["Name"] for _, each in services} == {"unless-stopped"}
        lines = [json.loads(line) for name, each in services if name == "worker" for line in each.logs().splitlines()]
        assert {line["build"] for line in lines if line["message"].endswith("succeeded")} == {1, 2}
        assert "intact" in compose("exec", "-T", "api", "wheelyard", "check")

        (backups := tmp_path / "backups").mkdir()
        compose("run", "--rm", "--volume", f"{backups}:/backups", "worker", "backup", "/backups")
        [backup] = backups.iterdir()
        compose("down", "--volumes")
        with backup.open("rb") as saved:
            compose("run", "--rm", "-T", "migrate", "restore", "/dev/stdin", stdin=saved)
        compose("up", "--detach", "--build")
        wait_for(api.answers)
        assert [api.ended(build["id"])["wheels"] for build in builds] == [build["wheels"] for build in builds]
        assert "intact" in compose("exec", "-T", "api", "wheelyard", "check")
    finally:
        print(compose("logs", "--tail", "30"))
        compose("down", "--volumes")
        client.images.remove(image)
        api.http.close()


def test_the_profiles_add_gpu_workers_and_a_postgresql_of_any_version(tmp_path):
    env = compose_environment(tmp_path, COMPOSE_PROFILES="postgres,gpu", POSTGRES_IMAGE="postgres:18")
    services = json.loads(run("docker", "compose", "config", "--format", "json", cwd=ROOT, env=env))["services"]
    assert set(services) == {"migrate", "api", "worker", "redis", "postgres", "gpu-worker"}
    [folder] = [volume["target"] for volume in services["postgres"]["volumes"] if volume["source"] == "postgres"]
    assert services["postgres"]["environment"]["PGDATA"] == folder
