"""The latency of the package index beside devpi and pypiserver."""

import http.client
import random
import shutil
import sqlite3
import subprocess
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

import httpx

from benchmarks.filling import Rows
from benchmarks.measuring import Row, free_port, say, service, serving, timed
from benchmarks.peer import PROGRAMS
from wheelyard.core.settings import Settings
from wheelyard.service.context import open_service
from wheelyard.service.database.connection import DATABASE_FILE

_PROJECTS = 200
_WHEELS = 10_000


def _fill(data: Path) -> None:
    opened, rows = open_service(Settings(data=data)), Rows(_PROJECTS)
    for number in range(1, _WHEELS + 1):
        rows.add_wheel(number % _PROJECTS + 1)
    rows.write(opened.db)
    opened.db.engine.dispose()


def _getter(url: str) -> Callable[[str], float]:
    """With the standard library's client on one connection, which adds the least to what is measured."""
    connection = http.client.HTTPConnection(urlsplit(url).netloc)

    def get(path: str) -> None:
        connection.request("GET", urlsplit(url).path + path, headers={"Accept": "text/html", "User-Agent": "pip/25"})
        response = connection.getresponse()
        if not response.read() or response.status != 200:
            raise RuntimeError(f"{url}{path} answered {response.status}")

    return lambda path: timed(lambda: get(path)) * 1000


def _write_wheels(folder: Path) -> list[Path]:
    folder.mkdir(parents=True)
    for number in range(1, _WHEELS + 1):
        name, version = f"p{number % _PROJECTS + 1}", f"1.{number}"
        with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
            archive.writestr(f"{name}-{version}.dist-info/METADATA", f"Name: {name}\nVersion: {version}\n")
    return sorted(folder.iterdir())


def _upload_to_devpi(url: str, wheels: Sequence[Path]) -> None:
    with httpx.Client(base_url=url, headers={"Accept": "application/json"}, timeout=60) as client:
        # With the password itself, each request would wait for its hash.
        client.auth = (
            "root",
            client.post("/+login", json={"user": "root", "password": ""}).json()["result"]["password"],
        )
        client.put("/root/own", json={"bases": []}).raise_for_status()
        for wheel in wheels:
            name, version = wheel.name.split("-")[:2]
            fields = {":action": "file_upload", "name": name, "version": version}
            client.post(
                "/root/own/", data=fields, files={"content": (wheel.name, wheel.read_bytes())}
            ).raise_for_status()


def index(root: Path, rounds: int) -> Iterator[Row]:
    wheels, ports = _write_wheels(root / "wheels"), [free_port(), free_port()]
    devpi, pypiserver = (f"http://127.0.0.1:{port}" for port in ports)
    _fill(root / "data")
    home = ["--serverdir", root / "devpi"]
    subprocess.run([PROGRAMS / "devpi-init", "--no-root-pypi", *home], check=True, capture_output=True)
    cached = ["--backend", "cached-dir", "--disable-fallback", "-a", ".", "-P", ".", "-i", "127.0.0.1"]
    with ExitStack() as stack:
        command = [PROGRAMS / "devpi-server", *home, "--offline-mode", "--host", "127.0.0.1", "--port", ports[0]]
        stack.enter_context(serving(command, devpi, root / "devpi.log"))
        _upload_to_devpi(devpi, wheels)
        command = [PROGRAMS / "pypi-server", "run", *cached, "-p", ports[1], root / "wheels"]
        stack.enter_context(serving(command, pypiserver, root / "pypiserver.log"))
        ours = stack.enter_context(service(root / "data", "serve"))
        getters = [_getter(url) for url in (f"{ours.url}/simple", f"{devpi}/root/own/+simple", f"{pypiserver}/simple")]
        projects = random.Random(1).sample(range(1, _PROJECTS + 1), _PROJECTS)
        database = stack.enter_context(closing(sqlite3.connect(root / "data" / DATABASE_FILE, isolation_level=None)))

        def after_a_write() -> Iterator[int]:
            """A write empties our cache of pages, so none of these is served from it."""
            for number, project in enumerate(projects * rounds):
                database.execute("UPDATE wheel SET attempt = ? WHERE id = 1", [number + 2])
                yield project

        for case, asked in (
            ("An index page, with 10,000 wheels stored", [7] * _PROJECTS * rounds),
            ("The same, for another project each time, after a write", after_a_write()),
        ):
            own, *theirs = map(median, zip(*([get(f"/p{each}/") for get in getters] for each in asked), strict=True))
            say(f"{case}: {own:.2f} ms; devpi {theirs[0]:.2f} ms; pypiserver {theirs[1]:.2f} ms")
            yield Row(case, own, min(theirs), 0.5, "ms")
    shutil.rmtree(root / "devpi")
