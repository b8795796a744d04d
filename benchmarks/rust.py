"""A maturin project after a one-file change, beside cibuildwheel with the same Rust and the same crates."""

import re
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import httpx
import tomlkit

from benchmarks.floor import warm_tree
from benchmarks.measuring import Row, Service, say, service, timed
from benchmarks.peer import Peer, unpack
from wheelyard.core.downloads import Downloader
from wheelyard.core.progress import Progress
from wheelyard.core.settings import load_settings
from wheelyard.workers.lock.model import Lock
from wheelyard.workers.lock.reading import read_lock
from wheelyard.workers.sources.index import PackageIndex
from wheelyard.workers.toolchains.rust.project_config import PUBLIC_SOURCE
from wheelyard.workers.toolchains.rust.vendoring import crates_folder

_NAME, _VERSION, _CHANGED = "nh3", "0.3.7", "src/lib.rs"
_FEWEST_CRATES = 50
_TEST = f"python -c 'import {_NAME}'"
_BARE_CARGO = "PYO3_PYTHON=/tmp/env/bin/python PYO3_BUILD_EXTENSION_MODULE=1 cargo build --release"


def _unpacked_source(folder: Path) -> Path:
    settings = load_settings()
    downloader = Downloader(settings.cache / "downloads", tries=3, ca_bundle=settings.ca_bundle)
    index = PackageIndex(settings.python_index, downloader, Progress(say))
    return unpack(downloader.store.path(index.download(index.sdist(_NAME, _VERSION))), folder)


def _cargo_home(folder: Path, lock: Lock) -> str:
    """Return the peer's path of a folder that gives cargo the lock's crates."""
    shutil.copytree(crates_folder(load_settings().cache, lock.dependencies.crates), folder / "crates")
    sources = {PUBLIC_SOURCE: {"replace-with": "locked"}, "locked": {"directory": f"/host{folder}/crates"}}
    (folder / "config.toml").write_text(tomlkit.dumps({"net": {"offline": True}, "source": sources}))
    return f"/host{folder}"


def _change(source: Path) -> None:
    with (source / _CHANGED).open("a") as file:
        file.write(f'#[unsafe(no_mangle)]\npub extern "C" fn changed_{uuid.uuid4().hex}() {{}}\n')


def _ours(ours: Service, source: Path) -> float:
    _change(source)
    builds = []
    seconds = timed(lambda: builds.extend(ours.build(_NAME)))
    steps = ", ".join(f"{step.name} {step.seconds}" for step in builds[0].steps if step.seconds)
    say(f"{_NAME}: {seconds:.2f} s ({steps}); from the cache: {builds[0].compiler_cache}")
    return seconds


def _theirs(peer: Peer, source: Path, cargo: dict[str, str]) -> float:
    _change(source)
    options = {"CIBW_TEST_COMMAND": _TEST, "CIBW_ENVIRONMENT": peer.environment(**cargo)}
    seconds = timed(lambda: peer.build(source, options))
    crates = set(re.findall(r"Compiling (\S+ v\S+)", peer.log.read_text()))
    if len(crates) < _FEWEST_CRATES:
        raise RuntimeError(f"{_NAME} compiled only {len(crates)} crates; see {peer.log}")
    say(f"{_NAME}, cibuildwheel: {seconds:.2f} s for {len(crates)} crates")
    return seconds


def maturin(root: Path, rounds: int) -> Iterator[Row]:
    source, runs = _unpacked_source(root / "source"), []
    with service(root / "data") as ours:
        ours.add_project(_NAME, source, f'test.command = "{_TEST}"')
        [built] = ours.build(_NAME)
        lock_file = read_lock(httpx.get(built.wheels[0].lock_url).content, "The lock")
        cargo = {"CARGO_HOME": _cargo_home(root / "cargo", lock_file.inputs)}
        peer = Peer(root / "peer", lock_file)
        try:
            with warm_tree(peer, source, root, cargo) as tree:
                tree.run(_BARE_CARGO)
                for _ in range(rounds):
                    times = (_theirs(peer, source, cargo), _ours(ours, source))
                    runs.append((*times, tree.seconds_after_change(source / _CHANGED, _BARE_CARGO)))
                    say(f"{_NAME}, the floor: {runs[-1][-1]:.2f} s")
        finally:
            peer.remove_image()
    theirs, warm, floor = map(median, zip(*runs, strict=True))
    yield Row("nh3, with maturin, one source file changed", warm, theirs, 0.2)
    yield Row("nh3, one source file changed, beside the floor", warm, floor, None)
