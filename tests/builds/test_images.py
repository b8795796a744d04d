from concurrent.futures import ThreadPoolExecutor

import pytest

from support.commands import ROOT
from wheelyard.core.downloads import Downloader
from wheelyard.core.errors import BuildFailedError
from wheelyard.core.progress import Progress
from wheelyard.core.settings import Settings
from wheelyard.core.targets import PYTHONS, Target
from wheelyard.images.archive import ImageArchive
from wheelyard.images.layers import Layer, LayerRole, bare_image, locked_layer
from wheelyard.images.refresh import layer_specs
from wheelyard.images.store import LayerStore
from wheelyard.workers.builder.setup import default_builder_image
from wheelyard.workers.runtime.resources import WorkerResources


def test_every_layer_has_a_lock_without_addresses():
    locks = {path.stem: path.read_text() for path in (ROOT / "images/locks").glob("*.json")}
    assert locks.keys() == {spec.name for spec in layer_specs()}
    assert not any("://" in text for text in locks.values())


def test_another_python_adds_one_layer():
    images = [default_builder_image(Target(python)) for python in PYTHONS]
    assert len({image.layers[:-1] for image in images}) == 1
    versions = [image.layer(LayerRole.PYTHON).version_of("python").rpartition(".")[0] for image in images]
    assert versions == [python.removesuffix("t") for python in PYTHONS]


@pytest.mark.sandbox
@pytest.mark.long
def test_two_workers_assemble_once_and_get_the_image_id_of_any_other_machine(tmp_path):
    resources, image, said = (
        WorkerResources(Settings(data=tmp_path)),
        bare_image(default_builder_image(Target("3.9"))),
        [],
    )
    usual = ImageArchive(image, resources.layers.assemble(image, Progress(print)))

    def assemble(_):
        store = LayerStore(tmp_path / "layers", resources.downloader, resources.settings.conda_channel)
        return ImageArchive(image, store.assemble(image, Progress(said.append))).image_id

    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(assemble, range(2))) == {usual.image_id}
    assert sum(line.startswith("Assembling") for line in said) == len(image.layers)


@pytest.mark.sandbox
def test_a_mirror_serves_the_packages_and_is_held_to_their_hashes(tmp_path, server, monkeypatch):
    resources, layer = WorkerResources(Settings(data=tmp_path)), locked_layer("bubblewrap")
    monkeypatch.setenv("PATH", str(tmp_path))
    LayerStore(tmp_path / "usual", resources.downloader, resources.settings.conda_channel).host_program(
        "bwrap", LayerRole.BUBBLEWRAP, Progress(print)
    )
    for package in layer.packages:
        path = server.folder / package.subdir / package.filename
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(resources.downloader.store.path(package.sha256).read_bytes())

    def from_mirror(name):
        store = LayerStore(tmp_path / name, Downloader(tmp_path / name / "downloads", tries=1), server.url)
        return store.host_program("bwrap", LayerRole.BUBBLEWRAP, Progress(print))

    assert from_mirror("sound").is_file()
    assert len(server.requests) == len(layer.packages)
    path.write_bytes(b"damaged")
    with pytest.raises(BuildFailedError, match="was expected"):
        from_mirror("damaged")
    assert not list((tmp_path / "damaged").glob("bubblewrap-*/"))


@pytest.mark.sandbox
@pytest.mark.long
def test_one_command_refreshes_every_lock(wheelyard, tmp_path):
    assert wheelyard.run("image", "refresh", "--out", tmp_path / "locks").code == 0
    layers = {path.stem: Layer.model_validate_json(path.read_text()) for path in (tmp_path / "locks").glob("*.json")}
    assert layers.keys() == {spec.name for spec in layer_specs()}
    assert layers["system-2.28"].version_of("sysroot_linux-64") == "2.28"
