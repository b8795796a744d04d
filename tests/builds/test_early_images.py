"""What shortens the first start: hollow images, shared downloads, and assembling while the service starts."""

import io
import json
import tarfile
from contextlib import closing

import docker
import pytest

from support.commands import PATIENCE_SECONDS, wait_for
from support.projects import scripted_project, write
from wheelyard.cli.early_images import assembling_example_images, example_python
from wheelyard.core import kept_folders
from wheelyard.core.downloads import Downloader
from wheelyard.core.progress import Progress
from wheelyard.core.settings import Settings
from wheelyard.core.targets import Target
from wheelyard.images.archive import ImageArchive
from wheelyard.images.hollow import hollow_archive, hollow_tag
from wheelyard.images.layers import Image, Layer, LayerRole, locked_layer
from wheelyard.images.store import LayerStore, StoredLayer
from wheelyard.workers.builder.setup import default_builder_image
from wheelyard.workers.runtime.resources import WorkerResources


def _names_in(archive):
    with tarfile.open(fileobj=io.BytesIO(b"".join(archive.chunks("registry.test")))) as outer:
        [manifest] = json.load(outer.extractfile("manifest.json"))
        names = set()
        for blob in manifest["Layers"]:
            with tarfile.open(fileobj=outer.extractfile(blob)) as layer:
                names.update(layer.getnames())
    return names


def test_a_hollow_image_lacks_only_the_files_that_are_mounted(tmp_path):
    roles = {"system": LayerRole.SYSTEM, "shell": LayerRole.SHELL, "python-3.12": LayerRole.PYTHON}
    image = Image("builder", tuple(Layer.of(name, role, []) for name, role in roles.items()))
    prefixes = [*(layer.prefix for layer in image.layers), image.python.parents[-1]]
    stored = [StoredLayer(write(tmp_path / str(at), {"file": ""}), prefix) for at, prefix in enumerate(prefixes)]
    whole = ImageArchive(image, stored)
    with hollow_archive(image, stored) as hollow, hollow_archive(image, stored) as again:
        assert _names_in(hollow) == _names_in(whole) - {"opt/wheelyard/shell/file", "opt/python/cp312-cp312/file"}
        assert hollow.image_id == again.image_id
        assert hollow.tag != whole.tag


@pytest.mark.sandbox
def test_layers_download_a_shared_package_once_and_are_hashed_once(tmp_path, server, monkeypatch):
    resources, layer = WorkerResources(Settings(data=tmp_path)), locked_layer("bubblewrap")
    for package, archive in resources.layers.download(layer, Progress(print)).items():
        (path := server.folder / package.subdir / package.filename).parent.mkdir(exist_ok=True)
        path.write_bytes(archive.read_bytes())
    store = LayerStore(tmp_path / "layers", Downloader(tmp_path / "downloads", tries=1), server.url)
    smaller = Layer.of("smaller", layer.role, layer.packages[:-1])
    stored = store.layers([smaller, layer], Progress(print))
    assert [each.folder.name.partition("-")[0] for each in stored] == ["smaller", "bubblewrap"]
    assert len(server.requests) == len(layer.packages)
    monkeypatch.setattr(kept_folders, "sha256_of", lambda path: pytest.fail(f"{path} was hashed again"))
    assert store.layers([smaller, layer], Progress(print)) == stored


@pytest.mark.sandbox
@pytest.mark.docker
@pytest.mark.long
def test_on_fuse_overlayfs_a_build_runs_in_a_small_image(wheelyard, tmp_path):
    with closing(docker.from_env()) as client:
        if client.info()["Driver"] != "fuse-overlayfs":
            pytest.skip("only fuse-overlayfs gets hollow images")
        assert wheelyard.build(scripted_project(tmp_path / "app"), sandbox="docker").code == 0
        assert client.images.get(hollow_tag(default_builder_image(Target("3.12")))).attrs["Size"] < 100e6


@pytest.fixture
def first_start(tmp_path, monkeypatch, cache):
    """Settings with no layers. The downloads are the usual cache folder's."""
    (tmp_path / "cache").mkdir()
    (cache / "downloads").mkdir(parents=True, exist_ok=True)
    (tmp_path / "cache/downloads").symlink_to(cache / "downloads")
    for name, value in {"DATA": tmp_path / "data", "CACHE": tmp_path / "cache", "SANDBOX": "bubblewrap"}.items():
        monkeypatch.setenv(f"WHEELYARD_{name}", str(value))
    return Settings()


@pytest.mark.sandbox
@pytest.mark.long
def test_the_examples_images_are_assembled_with_no_service(first_start):
    with assembling_example_images(first_start):
        wait_for(lambda: list(first_start.cache.glob("layers/bare-*/")))
    assert WorkerResources(first_start).layers.has_all(default_builder_image(Target(example_python())).layers)


@pytest.mark.sandbox
@pytest.mark.long
def test_a_stop_ends_the_assembling_and_leaves_no_half_layer(first_start, monkeypatch):
    monkeypatch.setattr("wheelyard.cli.early_images._STOP_SECONDS", PATIENCE_SECONDS)
    with assembling_example_images(first_start):
        wait_for(lambda: list(first_start.cache.glob("layers/.staged-*")))
    assert not list(first_start.cache.glob("layers/.staged-*"))
    assert not list(first_start.cache.glob("layers/compiler-*/"))


def test_a_later_start_assembles_nothing(tmp_path, monkeypatch):
    started = []
    monkeypatch.setattr("subprocess.Popen", lambda command, **_: started.append(command))
    with assembling_example_images(Settings(data=write(tmp_path, {"wheelyard.db": ""}))):
        assert started == []
