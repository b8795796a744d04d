"""Record what a release offers and stores, for the tests in tests/compatibility.

    .venv/bin/python scripts/record_release.py CHECKOUT [PART ...]

CHECKOUT is a clean clone of the release, with its own .venv. The parts are `interface`, `locks` and `storage`; all
are recorded by default. Locks go to tests/locks, and the rest to tests/compatibility/releases/COMMIT.

A stored lock is never replaced, since its worth is that an older Wheelyard wrote it. The builds need Docker.
"""

import argparse
import gzip
import json
import re
import shutil
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from compatibility import bundles, installation, interface, locks, projects
from compatibility.recordings import RELEASES

from support.commands import Wheelyard, run
from support.servers import FileServer
from support.stack import TOKEN, Stack

# In a data folder, these belong to a running service.
_NOT_STORED = {"run", "work", "running"}
_REGISTRIES = re.compile(rb"pypi\.org|pythonhosted\.org|anaconda\.org|debian\.org")


@dataclass(frozen=True)
class Release:
    checkout: Path

    @property
    def python(self) -> Path:
        return self.checkout / ".venv/bin/python"

    @property
    def folder(self) -> Path:
        return RELEASES / run("git", "-C", self.checkout, "rev-parse", "--short=7", "HEAD")

    @property
    def lock_revision(self) -> int:
        """Read from a lock, since the constant in the code may move."""
        with self.workplace() as (wheelyard, _):
            empty = projects.scripted_project(wheelyard.folder / "empty")
            return int(wheelyard.build(empty).lock["inputs"]["revision"])

    @contextmanager
    def workplace(self) -> Iterator[tuple[Wheelyard, FileServer]]:
        """The release's command and a file server, in a folder whose name says nothing about this machine."""
        with (
            tempfile.TemporaryDirectory(prefix="wheelyard-fixtures-", dir="/tmp") as folder,
            FileServer(Path(folder, "served")) as server,
        ):
            yield Wheelyard(Path(folder), "auto", program=(self.python, "-m", "wheelyard")), server

    def require_neutral(self, name: str, content: bytes) -> None:
        """Recordings are published, so they must not tell where they were made."""
        places = [f"{path}/".encode() for path in (Path.home(), self.checkout, Path(__file__).resolve().parents[1])]
        if found := [place for place in places if place in content] + _REGISTRIES.findall(content):
            sys.exit(f"{name} mentions {found[0].decode()}, so it was not stored.")


def record_interface(release: Release) -> None:
    folder = release.folder / "interface"
    folder.mkdir(parents=True, exist_ok=True)
    for name, part in interface.describe(release.python, release.checkout).items():
        release.require_neutral(name, (text := interface.render(part)).encode())
        (folder / f"{name}.json").write_text(text)


def record_locks(release: Release) -> None:
    revision = release.lock_revision
    for kind in projects.BY_KIND:
        if (name := f"revision-{revision}-{kind}") not in locks.lock_names():
            print(f"Building {name}", flush=True)
            _record_lock(release, kind, name)


def _record_lock(release: Release, kind: str, name: str) -> None:
    with release.workplace() as (wheelyard, server):
        sources, options = _serve_project(kind, wheelyard, server)
        with locks.own_image(wheelyard) if kind == "own-image" else nullcontext():
            settings = locks.settings_for(sources, server)
            outcome = wheelyard.build(f"{server.url}/app.git", "--python", "3.12", "--verify", *options, **settings)
        if outcome.code or outcome.build["verdict"] != "reproducible":
            sys.exit(f"{outcome.log}{outcome.stdout}\n{name} did not build reproducibly.")
        with zipfile.ZipFile(outcome.wheel) as wheel:
            if not any(re.search(rb"GNU C\d+ [\d.]+ .*-g", wheel.read(member)) for member in wheel.namelist()):
                sys.exit(f"The wheel of {name} does not record its compiler flags, so it would miss a change to them.")
        lock = Path(f"{outcome.wheel}.lock.json").read_bytes().replace(server.url.encode(), locks.SERVER.encode())
        release.require_neutral(name, lock)
        shutil.copytree(sources, locks.LOCKS / "sources" / name)
        (locks.LOCKS / f"{name}.json").write_bytes(lock)


def _serve_project(kind: str, wheelyard: Wheelyard, server: FileServer) -> tuple[Path, list[Any]]:
    (sources := wheelyard.folder / "sources").mkdir()
    options = projects.BY_KIND[kind](wheelyard.folder / "projects", sources, server.url)
    locks.serve_sources(sources, server)
    return sources, options


def record_storage(release: Release) -> None:
    """A data folder with the server's answers about it, a backup of it, and a bundle of its branch build."""
    folder = release.folder / "storage"
    with release.workplace() as (wheelyard, server):
        (staged := wheelyard.folder / "storage").mkdir()
        sources, _ = _serve_project("branch", wheelyard, server)
        shutil.copytree(sources, staged / "sources")
        settings = installation.settings_for_stored_builds(server)
        wheelyard.data.mkdir()
        (wheelyard.data / "admin-token").write_text(f"{TOKEN}\n")
        with closing(Stack(wheelyard)) as stack:
            facts = _use_service(stack.start(**settings))
            _write_json(staged / "facts.json", facts)
            lock_url = stack.build(facts["branch_build"])["wheels"][0]["lock_url"]
            (wheelyard.folder / "branch.lock.json").write_bytes(stack.http.get(lock_url).content)

        _pack_data_folder(release, wheelyard.data, staged / "data.tar.gz")
        _succeed(wheelyard, "backup", "backup.tar")
        release.require_neutral("The backup", backup := (wheelyard.folder / "backup.tar").read_bytes())
        (staged / "backup.tar.gz").write_bytes(gzip.compress(backup, mtime=0))
        with installation.serving(wheelyard) as api:
            answers = {
                subject: {path: installation.answer_to(api, subject, path) for path in paths}
                for subject, paths in installation.questions_for(api).items()
            }
        _write_json(staged / "answers.json", answers)

        _succeed(wheelyard, "bundle", "branch.lock.json", "bundle.tar", **settings)
        bundles.store_bundle(wheelyard.folder / "bundle.tar", _locked_packages(release), staged)
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(staged, folder)


def _use_service(stack: Stack) -> dict[str, Any]:
    """Do what a team does, and return what the tests cannot learn from the API."""
    source = f"{installation.GIT_HOST}app.git"
    stack.add_project(source, recipe='cflags = ["-O1"]\n', release_pattern="v*")
    changes = {"pythons": ["3.12", "3.13"], "push_branches": ["main"], "webhook_secret": "a-secret-for-tests-only"}
    stack.http.patch("/api/v1/projects/demo", json=changes).raise_for_status()
    stack.add_project("pypi:markupsafe==3.0.4", name="unbuilt")
    token = stack.post("/tokens", name="ci", role="build", project="demo")["token"]
    revoked_token = stack.post("/tokens", name="former", role="admin")["token"]
    stack.http.delete("/api/v1/tokens/former").raise_for_status()

    released = stack.ended(stack.queue(ref="v1.0"))
    stack.ended(stack.post(f"/builds/{released['id']}/verify")["id"])
    branch = stack.ended(stack.queue(ref=projects.BRANCH))
    stack.post(f"/builds/{branch['id']}/pin")
    yanked = stack.ended(stack.queue(ref="main"))
    stack.post(f"/wheels/{yanked['wheels'][0]['id']}/yank", reason="It gives the wrong answer.")
    stack.ended(stack.queue(ref="broken"), "failed")
    return {
        "token": token,
        "revoked_token": revoked_token,
        "release_build": released["id"],
        "branch_build": branch["id"],
    }


def _pack_data_folder(release: Release, data: Path, target: Path) -> None:
    def without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
        if member.isfile():
            release.require_neutral(member.name, (data / member.name).read_bytes())
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        return member

    with tarfile.open(target, "w:gz") as archive:
        for path in sorted(data.iterdir()):
            if path.name not in _NOT_STORED:
                archive.add(path, path.name, filter=without_owner)


def _locked_packages(release: Release) -> dict[str, str]:
    layers = [json.loads(path.read_text()) for path in release.checkout.glob("images/locks/*.json")]
    return {each["sha256"]: f"{each['subdir']}/{each['filename']}" for layer in layers for each in layer["packages"]}


def _succeed(wheelyard: Wheelyard, *arguments: str, **settings: object) -> None:
    if (outcome := wheelyard.run(*arguments, **settings)).code:
        sys.exit(outcome.log)


def _write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=1) + "\n")


def main() -> None:
    recorders = {"interface": record_interface, "locks": record_locks, "storage": record_storage}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("parts", nargs="*", metavar="part")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(recorders):
        parser.error(f"there is no part {unknown.pop()!r}; choose from {', '.join(recorders)}")
    release = Release(arguments.checkout.resolve())
    if not release.python.exists():
        parser.error(f"{release.python} does not exist; run `make .venv/installed` in the checkout")
    if run("git", "-C", release.checkout, "status", "--porcelain", "--untracked-files=no"):
        parser.error(f"{release.checkout} has uncommitted changes, so it is not the release")
    for part in arguments.parts or recorders:
        print(f"Recording the {part}", flush=True)
        recorders[part](release)


if __name__ == "__main__":
    main()
