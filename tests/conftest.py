"""Every test has a data folder of its own. They share one cache, so that images are assembled once."""

import gc
import os
import subprocess
import sys

import pytest
from hypothesis import settings as hypothesis_settings

from support import engine
from support.cluster import Cluster
from support.commands import Wheelyard
from support.servers import FileServer
from support.service import POSTGRES, Site
from support.stack import Stack
from support.stores import Postgres, S3Server
from wheelyard.core.errors import ServiceError
from wheelyard.core.progress import Progress
from wheelyard.core.settings import Settings
from wheelyard.core.targets import Target
from wheelyard.workers.builder.setup import default_builder_image
from wheelyard.workers.runtime.resources import WorkerResources

# Each full collection walks all that the imports above have made.
gc.set_threshold(50_000)

hypothesis_settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
hypothesis_settings.load_profile("seeded")

# The builds assemble the images that the tests of faults count on. Short files come last, and keep every process busy.
_TURNS = {"builds": 0, "system": 1, "browser": 2, "traps": 3}
# A developer's mirrors and cache apply to the tests; their other settings must not.
_INHERITED = {f"WHEELYARD_{name}" for name in ("CACHE", "CONDA_CHANNEL", "PYTHON_INDEX", "CRATE_INDEX", "CA_BUNDLE")}
for _name in [name for name in os.environ if name.startswith("WHEELYARD_") and name not in _INHERITED]:
    del os.environ[_name]
# Otherwise a server asked for an unknown name would ask the public index. Tests of that name their own upstream.
os.environ["WHEELYARD_PASS_ON_NAMES"] = "false"
# The tests start the command hundreds of times.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="Give the API tests PostgreSQL in place of SQLite.")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "wheelyard" in item.fixturenames:  # each start of the command takes a second or more
            item.add_marker(pytest.mark.slow)
    items.sort(key=lambda item: _TURNS.get(item.path.parent.name, len(_TURNS)))


def pytest_runtest_setup(item):
    if item.get_closest_marker("docker") and not engine.answers():
        pytest.skip("no Docker engine answers")


@pytest.fixture(scope="session")
def cache():
    return Settings().cache


@pytest.fixture(scope="session")
def postgres():
    if not Postgres.programs():
        pytest.skip("PostgreSQL is not installed")
    with Postgres() as running:
        yield running


@pytest.fixture(scope="session", autouse=True)
def _postgres_for_sites(request):
    if request.config.getoption("--postgres"):
        POSTGRES.append(request.getfixturevalue("postgres"))


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def each_database(request, tmp_path):
    """The settings for an empty database."""
    url = request.getfixturevalue("postgres").database_for(tmp_path) if request.param == "postgresql" else None
    return {"database_url": url}


@pytest.fixture
def bucket(tmp_path):
    with S3Server(tmp_path / "s3") as running:
        yield running


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as running:
        yield running


@pytest.fixture(scope="session")
def bubblewrap_refusal(tmp_path_factory):
    """Why bubblewrap cannot run here, or None."""
    resources = WorkerResources(Settings(data=tmp_path_factory.mktemp("probe"), sandbox="bubblewrap"))
    try:
        resources.sandbox.prepare(default_builder_image(Target("3.12")), Progress(print))
    except ServiceError as error:
        if error.code != "no-sandbox":
            raise
        return error.message
    return None


@pytest.fixture(scope="session")
def quickest_sandbox(bubblewrap_refusal):
    """For tests that are not about the sandbox."""
    return "docker" if bubblewrap_refusal else "bubblewrap"


@pytest.fixture(params=[pytest.param("docker", marks=pytest.mark.docker), "bubblewrap"])
def each_sandbox(request, bubblewrap_refusal):
    if request.param == "bubblewrap" and bubblewrap_refusal:
        pytest.skip(bubblewrap_refusal)
    return request.param


@pytest.fixture
def wheelyard(request, tmp_path):
    """The command, as a user runs it."""
    builds = request.node.get_closest_marker("sandbox")
    return Wheelyard(tmp_path, sandbox=request.getfixturevalue("quickest_sandbox") if builds else "auto")


@pytest.fixture
def server(tmp_path):
    with FileServer(tmp_path / "served") as running:
        yield running


@pytest.fixture
def stack(tmp_path):
    """`wheelyard up`, not yet started, on Docker wherever an engine answers."""
    service = Stack(Wheelyard(tmp_path, sandbox="auto"))
    yield service
    service.close()


@pytest.fixture
def host_venv(tmp_path):
    """An empty environment of the Python that runs the tests; returns its interpreter."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "host-venv"], check=True)
    return tmp_path / "host-venv/bin/python"


@pytest.fixture
def site(tmp_path):
    running = Site(tmp_path)
    running.add_project()
    yield running
    running.service.db.engine.dispose()
