"""From a request to a tested, published wheel, beside cibuildwheel."""

import shutil
import subprocess
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import geometric_mean, median

import httpx

from benchmarks.measuring import Row, Service, say, service, timed
from benchmarks.ours import RELEASES, SMALL
from benchmarks.peer import Peer, unpack
from wheelyard.core.downloads import Downloader
from wheelyard.core.progress import Progress
from wheelyard.core.settings import load_settings
from wheelyard.workers.lock.reading import read_lock
from wheelyard.workers.sources.index import PackageIndex

# The file of middle size among these is the typical one.
_SOURCES = {
    "markupsafe": "src/markupsafe/*.c",
    "ujson": "src/ujson/*.c",
    "msgpack": "msgpack/*.c",
    "kiwisolver": "py/src/*.cpp",
    # Its files take from 0.1 to 56 s, whatever their size. This one's time is the median.
    "lightgbm": "src/treelearner/gradient_discretizer.cpp",
}
_FOUR = ("3.11", "3.12", "3.13", "3.14")


class UnpackedSource:
    def __init__(self, folder: Path, name: str) -> None:
        settings = load_settings()
        downloader = Downloader(settings.cache / "downloads", tries=3, ca_bundle=settings.ca_bundle)
        index = PackageIndex(settings.python_index, downloader, Progress(say))
        self.path = unpack(downloader.store.path(index.download(index.sdist(name, RELEASES[name]))), folder)
        files = sorted(self.path.glob(_SOURCES[name]), key=lambda path: path.stat().st_size)
        self._typical = files[len(files) // 2]

    def change(self) -> None:
        """With code, since ccache's usual mode would see through a comment."""
        with self._typical.open("a") as file:
            file.write(f"int changed_{uuid.uuid4().hex};\n")


class Contest:
    """One unpacked sdist, which both sides build and import. The first build of each is not timed."""

    def __init__(self, ours: Service, folder: Path, name: str) -> None:
        self._ours = ours
        self._name = name
        self._source = UnpackedSource(folder / "source", name)
        self._test = f"python -c 'import {name}'"
        ours.add_project(name, self._source.path, f'test.command = "{self._test}"')
        [built] = ours.build(name)
        self.image = built.image
        self.peer = Peer(folder, read_lock(httpx.get(built.wheels[0].lock_url).content, "The lock"))

    def ours(self, *, cold: bool = False, pythons: tuple[str, ...] = ("3.12",), changed: bool = True) -> float:
        if cold:
            shutil.rmtree(self._ours.data / "compiler-caches")
        if changed:
            self._source.change()
        builds = []
        seconds = timed(lambda: builds.extend(self._ours.build(self._name, pythons)))
        steps = ", ".join(f"{step.name} {step.seconds}" for step in builds[0].steps if step.seconds)
        say(f"{self._name}: {seconds:.2f} s ({steps}); from the cache: {builds[0].compiler_cache}")
        return seconds

    def theirs(self, **options: str) -> float:
        self._source.change()
        seconds = timed(lambda: self.peer.build(self._source.path, {"CIBW_TEST_COMMAND": self._test, **options}))
        say(f"{self._name}, cibuildwheel: {seconds:.2f} s")
        return seconds


@contextmanager
def _contest(ours: Service, root: Path, name: str) -> Iterator[Contest]:
    contest = Contest(ours, root / name, name)
    try:
        yield contest
    finally:
        contest.peer.remove_image()


def small(root: Path, rounds: int) -> Iterator[Row]:
    medians = []
    with service(root / "data") as ours:
        for name in SMALL:
            with _contest(ours, root, name) as contest:
                runs = [(contest.theirs(), contest.ours(cold=True), contest.ours()) for _ in range(rounds)]
                medians.append([median(times) for times in zip(*runs, strict=True)])
    theirs, cold, warm = map(geometric_mean, zip(*medians, strict=True))
    yield Row("Small, compiler cache empty", cold, theirs, 0.6)
    yield Row("Small, one source file changed", warm, theirs, 0.3)


def identical(root: Path, rounds: int) -> Iterator[Row]:
    with service(root / "data") as ours, _contest(ours, root, "kiwisolver") as contest:
        empty = ["docker", "run", "--rm", "--network=none", str(contest.image), "true"]
        runs = [
            (contest.ours(changed=False), timed(lambda: subprocess.run(empty, check=True))) for _ in range(rounds * 5)
        ]
    ours_seconds, theirs = map(median, zip(*runs, strict=True))
    yield Row("An identical request, beside an empty `docker run`", ours_seconds, theirs, 1)


def lightgbm(root: Path, rounds: int) -> Iterator[Row]:
    with service(root / "data") as ours, _contest(ours, root, "lightgbm") as contest:
        by_hand = {"CCACHE_DIR": f"/host{root}/ccache", "SKBUILD_BUILD_DIR": "/tmp/build"}
        by_hand |= dict.fromkeys(("CMAKE_C_COMPILER_LAUNCHER", "CMAKE_CXX_COMPILER_LAUNCHER"), "ccache")
        with_ccache = {"CIBW_ENVIRONMENT": contest.peer.environment(**by_hand)}
        contest.theirs(**with_ccache)
        runs = [(contest.theirs(**with_ccache), contest.ours()) for _ in range(max(rounds, 3))]
        theirs_warm, warm = map(median, zip(*runs, strict=True))
        runs = [(contest.theirs(), contest.ours(cold=True)) for _ in range(rounds)]
        theirs, cold = map(median, zip(*runs, strict=True))
        yield Row("LightGBM, compiler cache empty", cold, theirs, 1)
        yield Row("LightGBM, one typical source file changed", warm, theirs, 0.08)
        yield Row("The same, beside cibuildwheel with ccache wired by hand", warm, theirs_warm, 0.6)

        contest.ours(pythons=_FOUR)
        four = {"CIBW_BUILD": contest.peer.add_pythons(_FOUR)}
        runs = [(contest.theirs(**four), contest.ours(cold=True, pythons=_FOUR)) for _ in range(rounds)]
        theirs, cold = map(median, zip(*runs, strict=True))
        yield Row("LightGBM on four Pythons, compiler cache empty", cold, theirs, 0.35)
