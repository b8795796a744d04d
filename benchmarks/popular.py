"""Builds the most downloaded native projects with no recipe, and counts those that give a complete wheel.

Each result is saved as it comes. Run the command again to go on after a stop.
"""

import argparse
import csv
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from benchmarks.measuring import say
from benchmarks.ours import ROOT, lock_of
from benchmarks.popular_results import Result, Verification, summary
from wheelyard.core.addresses import IndexRelease, parse_source
from wheelyard.core.downloads import Downloader
from wheelyard.core.errors import InputError, WheelyardError
from wheelyard.core.files import scratch_folder, write_atomically
from wheelyard.core.progress import Progress
from wheelyard.core.records import Build, BuildList, Status, Verdict
from wheelyard.core.settings import load_settings
from wheelyard.core.targets import LINUX, PLATFORMS, Target
from wheelyard.workers.inside.any_python.import_check import NOT_FOR_IMPORT
from wheelyard.workers.inspection.comparison import compare
from wheelyard.workers.inspection.contents import compiled_names, read_contents
from wheelyard.workers.sources.index import PackageIndex
from wheelyard.workers.steps.published import NotComparedError, find_published, read_published

PYTHON = "3.12"
_DOWNLOAD_SECONDS = 600


class StoppedError(Exception):
    """SIGINT or SIGTERM arrived."""


@dataclass(frozen=True)
class Run:
    # None if the command ended without its JSON.
    build: Build | None
    seconds: float
    last_words: str


class Benchmark:
    def __init__(self, folder: Path, platform: str = LINUX) -> None:
        self._folder = folder
        self._target = Target(PYTHON, platform=platform)
        settings = load_settings()
        self._progress = Progress(say)
        self._downloader = Downloader(
            settings.cache / "downloads", tries=settings.download_tries, ca_bundle=settings.ca_bundle
        )
        self._index = PackageIndex(settings.python_index, self._downloader, self._progress)

    def saved(self, release: IndexRelease) -> Result | None:
        path = self._path(release, "json")
        return Result.model_validate_json(path.read_bytes()) if path.exists() else None

    def small_first(self, releases: list[IndexRelease]) -> list[IndexRelease]:
        """Order by the size of the sdist, which the build then finds in the cache."""

        def size(release: IndexRelease) -> int:
            with suppress(WheelyardError):  # its build will report the error
                sha256 = self._index.download(self._index.sdist(release.name, release.version))
                return self._downloader.store.path(sha256).stat().st_size
            return 0

        return sorted(releases, key=size)

    def build(self, release: IndexRelease) -> Result:
        earlier, commit, run = self.saved(release), _commit(), self._run(release, "log")
        facts: dict[str, Any] = {"status": Status.ERRORED, "cause": "no-result", "error": run.last_words}
        seconds = run.seconds
        if build := run.build:
            facts = _facts_of(build) | (self._compare(release, build) if build.status is Status.SUCCEEDED else {})
            seconds = earlier.seconds if earlier and build.reused else seconds
        return self._save(Result(name=release.name, version=release.version, commit=commit, seconds=seconds, **facts))

    def verify(self, result: Result) -> Verification:
        """The command reuses the first wheel, so this compiles once."""
        commit, run = _commit(), self._run(IndexRelease(result.name, result.version), "verify.log", "--verify")
        verification = Verification(
            verdict=run.build.verdict if run.build else Verdict.UNVERIFIED,
            differences=run.build.differences if run.build else [],
            error=(run.build.error and run.build.error.message) if run.build else run.last_words,
            seconds=run.seconds,
            commit=commit,
        )
        self._save(result.model_copy(update={"verification": verification}))
        return verification

    def _compare(self, release: IndexRelease, build: Build) -> dict[str, Any]:
        wheel, tested = build.wheels[0], lock_of(build).tested
        path = self._folder / "wheels" / wheel.filename
        facts: dict[str, Any] = {"wheel": wheel.filename, "size": wheel.size}
        with scratch_folder(self._folder) as scratch:
            modules = read_contents(path, wheel.filename, scratch).modules
            outcomes = tested.imports if tested else {}
            wanted = (name for name in modules if name.partition(".")[0] not in NOT_FOR_IMPORT)
            facts["imports"] = {name: outcomes.get(name, "not tried") for name in wanted}
            try:
                if file := find_published(self._index, release, self._target):
                    published = read_published(file, self._downloader, scratch, self._progress, _DOWNLOAD_SECONDS)
                    facts |= {"published_wheel": published.filename, "published_size": published.size}
                    facts["missing_modules"] = compare(published, compiled_names(path), wheel.size).missing_modules
            except (NotComparedError, WheelyardError) as error:
                facts["not_compared"] = str(error)
        return facts

    def _run(self, release: IndexRelease, log_suffix: str, *options: str) -> Run:
        command = [sys.executable, "-m", "wheelyard", "build", f"pypi:{release.name}=={release.version}"]
        command += ["--python", PYTHON, "--platform", self._target.platform]
        command += ["--json", "--out", str(self._folder / "wheels"), *options]
        env = {"WHEELYARD_DATA": str(self._folder / "data"), **os.environ}
        log, started = self._path(release, log_suffix), time.monotonic()
        # In a session of its own, it gets one signal from here, and not a second from the terminal.
        with (
            log.open("wb") as file,
            subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=file, start_new_session=True) as process,
        ):
            try:
                output = process.communicate()[0]
            except StoppedError:
                process.terminate()
                process.communicate()
                raise
        seconds = round(time.monotonic() - started, 1)
        try:
            return Run(BuildList.model_validate_json(output).builds[0], seconds, "")
        except (ValueError, IndexError):
            ending = log.read_bytes()[-300:].decode(errors="replace")
            return Run(None, seconds, f"exit code {process.returncode}: {ending}")

    def _save(self, result: Result) -> Result:
        path = self._path(IndexRelease(result.name, result.version), "json")
        write_atomically(path, result.model_dump_json(indent=1) + "\n")
        return result

    def _path(self, release: IndexRelease, suffix: str) -> Path:
        return self._folder / f"{release.name}-{release.version}.{suffix}"


def _facts_of(build: Build) -> dict[str, Any]:
    facts: dict[str, Any] = {"status": build.status, "added": build.added, "findings": build.findings}
    facts["step_seconds"] = {step.name: step.seconds for step in build.steps if step.seconds is not None}
    if build.error:
        facts |= {"cause": build.error.code, "error": build.error.message}
    if (diagnosis := build.diagnosis) and build.error:
        facts |= {"cause": diagnosis.cause, "error": diagnosis.error or build.error.message}
    return facts


def _commit() -> str:
    command = ["git", "-C", str(ROOT), "describe", "--always", "--dirty", "--exclude=*"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or "an unknown commit"


def read_releases(path: Path, names: list[str]) -> list[IndexRelease]:
    """Return the list's releases, or only the named ones. NAME==VERSION need not be in the list."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            texts = [f"{row['name']}=={row['version']}" for row in csv.DictReader(file, delimiter="\t")]
    except (OSError, UnicodeError, KeyError, csv.Error) as error:
        hint = "Give a tab-separated file with the columns `name` and `version`."
        raise InputError("bad-list", f"{path} is not a list of projects ({error}).", hint) from None
    by_name = {canonicalize_name(text.partition("==")[0].strip()): text for text in texts}
    if unknown := [name for name in names if "==" not in name and canonicalize_name(name) not in by_name]:
        raise InputError("bad-list", f"{path} does not list {', '.join(unknown)}.", "Write NAME==VERSION.")
    chosen = [name if "==" in name else by_name[canonicalize_name(name)] for name in names] or texts
    releases = (parse_source("pypi:" + "".join(text.split())) for text in chosen)
    return list(dict.fromkeys(release for release in releases if isinstance(release, IndexRelease)))


def _work(benchmark: Benchmark, releases: list[IndexRelease], options: argparse.Namespace) -> None:
    def is_due(result: Result | None) -> bool:
        if options.only_failed:
            return result is not None and result.shortfall is not None
        return result is None or options.again

    due = benchmark.small_first([release for release in releases if is_due(benchmark.saved(release))])
    for position, release in enumerate(due, start=1):
        say(f"Building {release.name} {release.version} ({position} of {len(due)})")
        result = benchmark.build(release)
        say(f"  {result.seconds:.0f} s: {result.shortfall or 'counts'}")
    if options.no_verify:
        return
    built = (result for release in releases if (result := benchmark.saved(release)) and result.should_be_verified)
    for result in sorted(built, key=lambda result: result.seconds):
        earlier = result.verification
        if earlier is None or (options.only_failed and earlier.verdict is not Verdict.REPRODUCIBLE):
            say(f"Verifying {result.name} {result.version}")
            say(f"  {benchmark.verify(result).verdict}")


def _stop(*_: object) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    raise StoppedError


def _parse(arguments: list[str]) -> argparse.Namespace:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    parser = argparse.ArgumentParser(prog="make benchmark-popular ARGS=", description=__doc__)
    add = parser.add_argument
    add("projects", nargs="*", help="names from the list, or NAME==VERSION; by default, the whole list")
    add("--list", type=Path, default=ROOT / "benchmarks/popular-projects.tsv", help="another list of projects")
    add("--platform", choices=PLATFORMS, default=LINUX, help="the wheels' platform")
    add("--results", type=Path, help="the folder for results, logs and wheels")
    add("--only-failed", action="store_true", help="repeat only what did not count or was not reproducible")
    add("--again", action="store_true", help="build the projects even if they have a result")
    add("--no-verify", action="store_true", help="leave the verifications for a later run")
    add("--summary", action="store_true", help="only print the summary of the saved results")
    options = parser.parse_intermixed_args(arguments)
    options.results = options.results or state / "wheelyard" / f"popular-{options.platform}".removesuffix(f"-{LINUX}")
    return options


def main(arguments: list[str]) -> int:
    options = _parse(arguments)
    try:
        releases = read_releases(options.list, options.projects)
        options.results.mkdir(parents=True, exist_ok=True)
        benchmark = Benchmark(options.results.resolve(), options.platform)
    except (WheelyardError, OSError) as error:
        say(f"{error.message} {error.hint}" if isinstance(error, WheelyardError) else str(error))
        return 2
    say(f"Results, logs and wheels are in {options.results}")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    status = 0
    try:
        if not options.summary:
            _work(benchmark, releases, options)
    except StoppedError:
        say("Stopped. Run the same command to go on")
        status = 130
    print(summary([result for release in releases if (result := benchmark.saved(release))], len(releases)))
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
