"""From a request to a tested, published wheel, beside cibuildwheel."""

import shlex
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import geometric_mean, median

import httpx

from benchmarks.floor import WarmTree, empty_docker_run, warm_tree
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
# ujson's wheel has no Python file, only its type stubs.
_PYTHON_FILES = {
    "markupsafe": "src/markupsafe/__init__.py",
    "ujson": "ujson-stubs/__init__.pyi",
    "msgpack": "msgpack/__init__.py",
    "kiwisolver": "py/kiwisolver/__init__.py",
}
_BUILD_EXTENSIONS = "/tmp/env/bin/python setup.py build_ext"
_FOUR = ("3.11", "3.12", "3.13", "3.14")


class UnpackedSource:
    def __init__(self, folder: Path, name: str) -> None:
        self._name, settings = name, load_settings()
        downloader = Downloader(settings.cache / "downloads", tries=3, ca_bundle=settings.ca_bundle)
        index = PackageIndex(settings.python_index, downloader, Progress(say))
        self.path = unpack(downloader.store.path(index.download(index.sdist(name, RELEASES[name]))), folder)
        files = sorted(self.path.glob(_SOURCES[name]), key=lambda path: path.stat().st_size)
        self.typical = files[len(files) // 2]

    def change(self) -> None:
        """With code, since ccache's usual mode would see through a comment."""
        with self.typical.open("a") as file:
            file.write(f"int changed_{uuid.uuid4().hex};\n")

    def change_python(self) -> None:
        with (self.path / _PYTHON_FILES[self._name]).open("a") as file:
            file.write(f"changed_{uuid.uuid4().hex} = True\n")


class Contest:
    """One unpacked sdist, which both sides build and import. The first build of each is not timed."""

    def __init__(self, ours: Service, folder: Path, name: str) -> None:
        self._ours = ours
        self._name = name
        self.source = UnpackedSource(folder / "source", name)
        self._test = f"python -c 'import {name}'"
        ours.add_project(name, self.source.path, f'test.command = "{self._test}"')
        [built] = ours.build(name)
        self.image = built.image
        self.peer = Peer(folder, read_lock(httpx.get(built.wheels[0].lock_url).content, "The lock"))

    def ours(self, *, cold: bool = False, pythons: tuple[str, ...] = ("3.12",), changed: bool = True) -> float:
        if cold:
            shutil.rmtree(self._ours.data / "compiler-caches")
        if changed:
            self.source.change()
        builds = []
        seconds = timed(lambda: builds.extend(self._ours.build(self._name, pythons)))
        steps = ", ".join(f"{step.name} {step.seconds}" for step in builds[0].steps if step.seconds)
        say(f"{self._name}: {seconds:.2f} s ({steps}); from the cache: {builds[0].compiler_cache}")
        return seconds

    def theirs(self, **options: str) -> float:
        self.source.change()
        seconds = timed(lambda: self.peer.build(self.source.path, {"CIBW_TEST_COMMAND": self._test, **options}))
        say(f"{self._name}, cibuildwheel: {seconds:.2f} s")
        return seconds

    def floor(self, tree: WarmTree, script: str) -> float:
        self.source.change()
        seconds = tree.seconds_after_change(self.source.typical, script)
        say(f"{self._name}, the floor: {seconds:.2f} s")
        return seconds


@contextmanager
def _contest(ours: Service, root: Path, name: str) -> Iterator[Contest]:
    contest = Contest(ours, root / name, name)
    try:
        yield contest
    finally:
        contest.peer.remove_image()


def _compile_and_link(log: str, source: Path) -> str:
    """Return the commands in setuptools' log that compile this one file, and link the extension."""
    commands = [line for line in log.splitlines() if " -o build/" in line]
    [compiling] = (line for line in commands if f"{source} -o " in line)
    [linking] = (line for line in commands if " -shared " in line and f"{source.with_suffix('.o')} " in line)
    return "\n".join(shlex.join(command.split()) for command in (compiling, linking))


def _small_times(contest: Contest, root: Path, rounds: int) -> list[float]:
    source, runs = contest.source, []
    with warm_tree(contest.peer, source.path, root) as tree:
        commands = _compile_and_link(tree.run(_BUILD_EXTENSIONS), source.typical.relative_to(source.path))
        for _ in range(rounds):
            times = [contest.theirs(), contest.ours(cold=True), contest.ours()]
            source.change_python()
            times.append(contest.ours(changed=False))
            starts = sum(empty_docker_run(str(contest.image)) for _ in range(3))
            runs.append([*times, *(contest.floor(tree, script) + starts for script in (_BUILD_EXTENSIONS, commands))])
    return [median(times) for times in zip(*runs, strict=True)]


def small(root: Path, rounds: int) -> Iterator[Row]:
    medians = []
    with service(root / "data") as ours:
        for name in SMALL:
            with _contest(ours, root, name) as contest:
                medians.append(_small_times(contest, root, rounds))
    theirs, cold, warm, python_only, floor, compiler = map(geometric_mean, zip(*medians, strict=True))
    yield Row("Small, compiler cache empty", cold, theirs, 0.4)
    yield Row("Small, one source file changed", warm, theirs, 0.25)
    yield Row("Small, one source file changed, beside the floor and three empty `docker run`s", warm, floor, 1)
    yield Row("The same, with the floor as only that file's compile and the link", warm, compiler, None)
    yield Row("Small, only a Python file changed", python_only, theirs, 0.12)


def identical(root: Path, rounds: int) -> Iterator[Row]:
    with service(root / "data") as ours, _contest(ours, root, "kiwisolver") as contest:
        runs = [(contest.ours(changed=False), empty_docker_run(str(contest.image))) for _ in range(rounds * 5)]
    ours_seconds, theirs = map(median, zip(*runs, strict=True))
    yield Row("An identical request, beside an empty `docker run`", ours_seconds, theirs, 1)


def lightgbm(root: Path, rounds: int) -> Iterator[Row]:
    with service(root / "data") as ours, _contest(ours, root, "lightgbm") as contest:
        by_hand = {"CCACHE_DIR": f"/host{root}/ccache", "SKBUILD_BUILD_DIR": "/tmp/build"}
        by_hand |= dict.fromkeys(("CMAKE_C_COMPILER_LAUNCHER", "CMAKE_CXX_COMPILER_LAUNCHER"), "ccache")
        with_ccache = {"CIBW_ENVIRONMENT": contest.peer.environment(**by_hand)}
        contest.theirs(**with_ccache)
        # ccache only shortens the wait for the warm tree.
        with warm_tree(contest.peer, contest.source.path, root, by_hand) as tree:
            tree.run("/tmp/env/bin/pip wheel --no-build-isolation --no-deps --wheel-dir /tmp/wheels .")
            rebuild = "CCACHE_DISABLE=1 cmake --build /tmp/build"
            edits = [
                (contest.theirs(**with_ccache), contest.ours(), contest.floor(tree, rebuild))
                for _ in range(max(rounds, 3))
            ]
        theirs_warm, warm, floor = map(median, zip(*edits, strict=True))
        yield Row("LightGBM, one typical source file changed, beside the floor", warm, floor, 1.4)
        yield Row("The same, beside cibuildwheel with ccache set up manually", warm, theirs_warm, 0.6)
        runs = [(contest.theirs(), contest.ours(cold=True)) for _ in range(rounds)]
        theirs, cold = map(median, zip(*runs, strict=True))
        yield Row("LightGBM, one typical source file changed", warm, theirs, 0.06)
        yield Row("LightGBM, compiler cache empty", cold, theirs, 1)


def lightgbm_pythons(root: Path, rounds: int) -> Iterator[Row]:
    with service(root / "data") as ours, _contest(ours, root, "lightgbm") as contest:
        contest.ours(pythons=_FOUR)
        four = {"CIBW_BUILD": contest.peer.add_pythons(_FOUR)}
        runs = [(contest.theirs(**four), contest.ours(cold=True, pythons=_FOUR)) for _ in range(rounds)]
    theirs, cold = map(median, zip(*runs, strict=True))
    yield Row("LightGBM on four Pythons, compiler cache empty", cold, theirs, 0.35)
