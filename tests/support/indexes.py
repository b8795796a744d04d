"""A real pypiserver and devpi, from a venv of their own."""

import base64
import hashlib
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import httpx
from filelock import FileLock
from pypi_simple import ProjectPage

from support.commands import ROOT, run, uv, wait_for
from support.servers import free_port
from wheelyard.core.files import sha256_of
from wheelyard.core.settings import Settings

USER, PASSWORD = "uploader", "an-index-password"
_ROOT = ("root", "")  # as devpi-init leaves it


@dataclass(frozen=True)
class Index:
    upload_url: str
    simple_url: str

    @property
    def settings(self):
        return {"upload_url": self.upload_url, "upload_username": USER, "upload_token": PASSWORD}

    def hashes(self, name="demo"):
        """Download each listed file, and return its SHA-256 by name."""
        page = httpx.get(f"{self.simple_url}{name}/")
        files = ProjectPage.from_html(name, page.text, str(page.url)).packages if page.is_success else []
        return {file.filename: hashlib.sha256(httpx.get(file.url).content).hexdigest() for file in files}


def _programs():
    pins = ROOT / "requirements/peers.txt"
    venv = Settings().cache / "test-programs" / f"peers-{sha256_of(pins)[:12]}-{sys.version_info.minor}"
    venv.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{venv}.lock"):
        if not (venv / ".complete").exists():
            uv("venv", "--clear", "--python", sys.executable, venv)
            run(sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "--require-hashes", "-r", pins)
            (venv / ".complete").touch()
    return venv / "bin"


@contextmanager
def _serving(command, url, log):
    def answers():
        with suppress(httpx.TransportError):
            return httpx.get(url).is_success

    with log.open("w") as output, subprocess.Popen(list(map(str, command)), stdout=output, stderr=output) as process:
        try:
            wait_for(lambda: process.poll() is not None or answers())
            assert process.poll() is None, log.read_text()
            yield
        finally:
            process.kill()


@contextmanager
def pypiserver(folder, *options):
    (packages := folder / "packages").mkdir(parents=True)
    hashed = base64.b64encode(hashlib.sha1(PASSWORD.encode()).digest()).decode()
    (folder / "htpasswd").write_text(f"{USER}:{{SHA}}{hashed}\n")
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [_programs() / "pypi-server", "run", "-i", "127.0.0.1", "-p", port, "-P", folder / "htpasswd"]
    # Like its default, this redirects an unknown name, but to a path of its own.
    with _serving([*command, "--fallback-url", f"{url}/no/such/index/", *options, packages], url, folder / "log"):
        yield Index(f"{url}/", f"{url}/simple/")


@contextmanager
def devpi(folder):
    """Its index is volatile, as by default: an upload would replace a file of the same name."""
    url, home = f"http://127.0.0.1:{(port := free_port())}", ["--serverdir", folder / "devpi"]
    run(_programs() / "devpi-init", "--no-root-pypi", *home)
    command = [_programs() / "devpi-server", *home, "--offline-mode", "--host", "127.0.0.1", "--port", port]
    with _serving(command, url, folder / "devpi.log"):
        httpx.put(f"{url}/{USER}", json={"password": PASSWORD}, auth=_ROOT, timeout=60).raise_for_status()
        httpx.put(f"{url}/{USER}/own", json={"bases": []}, auth=_ROOT, timeout=60).raise_for_status()
        yield Index(f"{url}/{USER}/own/", f"{url}/{USER}/own/+simple/")
