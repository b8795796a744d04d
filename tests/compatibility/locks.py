"""The locks in tests/locks, made ready to rebuild on this machine.

A lock names its sources by hash and by address. The sources are stored in tests/locks/sources, and a test serves them
on loopback. The lock's digest leaves addresses out, so a stored lock has `{server}` in their place.
"""

import json
import shutil
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import docker

from support.commands import ROOT
from wheelyard.core.progress import Progress
from wheelyard.core.settings import Settings
from wheelyard.images.layers import Image
from wheelyard.workers.lock.model import LockFile
from wheelyard.workers.runtime.resources import WorkerResources

LOCKS = ROOT / "tests/locks"
OWN_IMAGE = "wheelyard-test/own-image:stored-lock"
# The own image is the builder image of this lock, which has the same id wherever it is assembled.
_LOCK_OF_OWN_IMAGE = LOCKS / "revision-2.json"
SERVER = "{server}"


@dataclass
class StoredLock:
    path: Path
    flags: list[str]
    settings: dict[str, str]

    @property
    def document(self):
        return json.loads(self.path.read_text())

    def rebuild(self, wheelyard, **settings):
        return wheelyard.run("rebuild", self.path, "--json", *self.flags, **self.settings | settings)


def lock_names():
    """As in "revision-2-branch"."""
    return sorted(path.stem for path in LOCKS.glob("*.json"))


def lock_text(name, server_url="http://127.0.0.1:1"):
    return (LOCKS / f"{name}.json").read_text().replace(SERVER, server_url)


def stored_lock(name, folder, server):
    """Serve a lock's sources, and write a copy of it into `folder` that points at them."""
    sources = LOCKS / "sources" / name
    if sources.exists():
        serve_sources(sources, server)
    path = folder / f"{name}.json"
    path.write_text(lock_text(name, server.url))
    lock = StoredLock(path, flags=[], settings=settings_for(sources, server))
    if lock.document["inputs"]["own_image"]:
        lock.flags.append("--allow-image")
    return lock


def serve_sources(sources, server):
    """Each NAME.bundle, a git bundle, becomes the repository NAME.git. Other files are served as they are."""
    shutil.copytree(sources, server.folder, dirs_exist_ok=True)
    for bundle in sources.glob("*.bundle"):
        server.add_repository(bundle, f"{bundle.stem}.git")


def settings_for(sources, server):
    """Sources with a folder named `simple` bring their own package index."""
    return {"python_index": server.index} if (sources / "simple").exists() else {}


@contextmanager
def own_image(wheelyard):
    """Give the Docker engine the image that the own-image locks name, without pulling one."""
    outcome = wheelyard.run("rebuild", _LOCK_OF_OWN_IMAGE, "--out", "for-the-image", sandbox="docker")
    assert outcome.code == 0, outcome.log
    with closing(docker.from_env(environment=wheelyard.environment())) as client:
        if client.info()["Driver"] == "fuse-overlayfs":  # there a build loads only a hollow image
            layers = LockFile.model_validate_json(_LOCK_OF_OWN_IMAGE.read_bytes()).inputs.toolchain
            sandbox = WorkerResources(Settings(data=wheelyard.data, sandbox="docker")).sandbox
            sandbox.prepare(Image("builder", layers), Progress(print), whole=True)
        image = client.images.get("wheelyard/builder:cp312-cp312-b4e7855d76e8e0be")
        image.tag(*OWN_IMAGE.split(":"))
        try:
            yield
        finally:
            client.images.remove(OWN_IMAGE)  # only this name goes, since the image has another
