"""Resolves with uv, which sees only an index on loopback that this process serves.

That index shows each release that the target can use as one pure wheel, with only its metadata. So uv downloads no
file, runs no project's code, holds no credential and follows no address.
"""

import json
import re
import secrets
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Protocol
from urllib.parse import quote, unquote

import uv
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelyard.core.damage import with_this_watch
from wheelyard.core.errors import BuildFailedError, ServiceError
from wheelyard.core.files import remove_tree
from wheelyard.workers.platforms.interpreter import Interpreter
from wheelyard.workers.runtime.context import BuildContext

CONFLICT = "requirements-conflict"
_NO_SOLUTION = 1
_LONGEST_EXPLANATION = 4000
_ENVIRONMENT = {"UV_HTTP_RETRIES": "0", "UV_HTTP_TIMEOUT": "86400", "UV_CONCURRENT_DOWNLOADS": "8", "UV_NO_WRAP": "1"}


@dataclass(frozen=True)
class Offer:
    version: Version
    requires_python: str | None = None
    yanked: bool = False


@dataclass(frozen=True)
class Dependencies:
    """No requirement may have a URL."""

    requires: tuple[str, ...] = ()
    requires_python: str | None = None


class Offers(Protocol):
    """Its methods are called from several threads."""

    def offers(self, name: str) -> Sequence[Offer]: ...
    def dependencies(self, name: str, version: Version) -> Dependencies: ...


@dataclass(frozen=True)
class Question:
    requirements: Sequence[str]
    constraints: Sequence[str] = ()
    overrides: Sequence[str] = ()
    # Kept where they fit.
    preferred: Mapping[str, Version] = field(default_factory=dict)
    prereleases: bool = False
    dependencies: bool = True


@dataclass(frozen=True)
class Resolved:
    version: Version
    extras: frozenset[str]


def resolve(context: BuildContext, offers: Offers, interpreter: Interpreter, question: Question) -> dict[str, Resolved]:
    if not question.requirements:
        return {}
    folder = context.folders.new("resolving")
    lists = {"wanted": question.requirements, "constraints": question.constraints, "overrides": question.overrides}
    # uv prefers the versions that its output file already has.
    lists["result"] = [f"{name}=={version}" for name, version in question.preferred.items()]
    for name, lines in lists.items():
        (folder / name).write_text("".join(f"{line}\n" for line in lines), "utf-8")
    with _serving(offers) as (index, errors):
        command = [uv.find_uv_bin(), "pip", "compile", "wanted", "--output-file=result", f"--default-index={index}"]
        command += [f"--{name}={name}" for name in ("constraints", "overrides") if lists[name]]
        command += [f"--python={sys.executable}", f"--python-version={interpreter.version}"]
        command += [f"--python-platform={interpreter.target.spec.uv_platform}", "--cache-dir=cache"]
        command += ["--no-build", "--no-config", "--no-python-downloads", "--quiet", "--color=never"]
        command += ["--no-header", "--no-annotate", "--no-strip-extras"]
        command += ["--prerelease=allow"] * question.prereleases + ["--no-deps"] * (not question.dependencies)
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        with (
            subprocess.Popen(command, cwd=folder, env=_ENVIRONMENT, encoding="utf-8", **pipes) as process,  # type: ignore[call-overload]
            context.progress.on_stop(process.kill),
        ):
            said = process.communicate()[1]
    if process.returncode != 0:
        raise errors[0] if errors else _error_from(process.returncode, said.replace(index, "the index"))
    pins = list(map(Requirement, (folder / "result").read_text("utf-8").splitlines()))
    remove_tree(folder)
    return {
        canonicalize_name(pin.name): Resolved(Version(next(iter(pin.specifier)).version), frozenset(pin.extras))
        for pin in pins
    }


def _error_from(status: int, said: str) -> BuildFailedError | ServiceError:
    # uv draws a tree around its sentences.
    words = re.sub(r"(?m)^[\s\u00d7\u2570\u251c\u2502\u2500\u25b6]+|^error: ", "", said).strip()[:_LONGEST_EXPLANATION]
    if status == _NO_SOLUTION:
        return BuildFailedError(CONFLICT, words, "Loosen or remove one of those requirements.")
    return ServiceError("resolver-failed", f"uv could not resolve the requirements: {words}", "Check them, and retry.")


@contextmanager
def _serving(offers: Offers) -> Iterator[tuple[str, list[Exception]]]:
    """Yield the index's URL, and a list that gets the errors of its answers."""
    secret, errors = secrets.token_hex(16), list[Exception]()

    @with_this_watch
    def answer(path: str) -> str | None:
        match [unquote(part) for part in path.split("/")]:
            case ["", given, name, ""] if secrets.compare_digest(given.encode(), secret.encode()):
                return _page(name, listed) if (listed := offers.offers(name)) else None
            case ["", given, name, file] if given == secret and file.endswith(".whl.metadata"):
                version = Version(file.split("-")[1])
                return _metadata(name, version, offers.dependencies(name, version))
        return None

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            try:
                text = answer(self.path)
            except Exception as error:
                errors.append(error)
                self.send_error(500)
                return
            self.send_response(404 if text is None else 200)
            self.send_header("Content-Type", "application/vnd.pypi.simple.v1+json")
            self.end_headers()
            self.wfile.write((text or "").encode(errors="replace"))

        def log_message(self, *_: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64
        daemon_threads = False  # closing then waits for a download that uv has stopped waiting for

        def handle_error(self, *_: object) -> None:
            """uv closes the connections that it no longer needs."""

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], name="resolving").start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/{secret}", errors
        finally:
            server.shutdown()


def _page(name: str, offers: Iterable[Offer]) -> str:
    files: list[dict[str, object]] = [
        {
            "filename": (filename := f"{name.replace('-', '_')}-{offer.version}-py2.py3-none-any.whl"),
            "url": quote(filename),
            "hashes": {},
            "core-metadata": True,
            "requires-python": offer.requires_python,
            "yanked": offer.yanked,
        }
        for offer in offers
    ]
    return json.dumps({"meta": {"api-version": "1.0"}, "name": name, "files": files})


def _metadata(name: str, version: Version, found: Dependencies) -> str:
    fields = [("Metadata-Version", "2.2"), ("Name", name), ("Version", str(version))]
    fields += [("Requires-Python", found.requires_python)] if found.requires_python else []
    fields += [("Requires-Dist", text) for text in found.requires]
    return "".join(f"{key}: {' '.join(value.split())}\n" for key, value in fields)
