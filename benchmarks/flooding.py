"""What a flood of output costs in time, and what a huge wheel or log costs in memory."""

import json
import shutil
import socket
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

import httpx

from benchmarks.measuring import Row, Service, say, service, timed
from benchmarks.peer import load_whole
from wheelyard.core.records import StepName
from wheelyard.images.layers import Image
from wheelyard.workers.lock.reading import read_lock

_LINES = 1_000_000
_READERS = 50
_PRINT = "for n in range({}): print(f'[{{n:7}}] Building CXX object src/part.cc.o')"
_BACKEND = """
import os, zipfile

def build_wheel(output, config_settings=None, metadata_directory=None):
    {work}
    with zipfile.ZipFile(output + "/flood-1-py3-none-any.whl", "w") as archive:
        archive.writestr("flood-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: flood\\nVersion: 1\\n")
        archive.writestr("flood-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        with archive.open("flood.bin", "w", force_zip64=True) as member:
            for _ in range({megabytes}):
                member.write(os.urandom(1_000_000))
"""


def _project(folder: Path, work: str = "pass", megabytes: int = 0) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    (folder / "pyproject.toml").write_text(system)
    (folder / "backend.py").write_text(_BACKEND.format(work=work, megabytes=megabytes))
    return folder


def _follow(url: str, build_id: int, keep: bool) -> tuple[int, bytes]:
    """A bare reader, since fifty of them share the cores with what is measured."""
    address, size, kept, buffer = urlsplit(url), 0, bytearray(), bytearray(1 << 20)
    with socket.create_connection((address.hostname, address.port)) as connection:
        connection.sendall(f"GET /api/v1/builds/{build_id}/events HTTP/1.0\r\nHost: localhost\r\n\r\n".encode())
        while count := connection.recv_into(buffer):
            size += count
            if keep:
                kept += buffer[:count]
    return size, bytes(kept)


def _flood(ours: Service) -> float:
    [build_id] = ours.queue("flood")
    with ThreadPoolExecutor(_READERS) as pool:
        streams = list(pool.map(lambda number: _follow(ours.url, build_id, keep=number == 0), range(_READERS)))
    stored = httpx.get(f"{ours.url}/api/v1/builds/{build_id}/log").content
    counts = {each.count(b"] Building CXX") for each in (stored, streams[0][1])}
    if counts != {_LINES} or min(size for size, _ in streams) < len(stored) + len(b"data: ") * _LINES:
        raise RuntimeError(f"lines were lost: {counts}")
    return next(step.seconds or 0 for step in ours.wait(build_id).steps if step.name is StepName.BUILD)


def log(root: Path, rounds: int) -> Iterator[Row]:
    script, runs = _PRINT.format(_LINES), []
    with service(root / "data") as ours, (root / "plain.log").open("w") as file:
        ours.add_project("flood", _project(root / "flood"))
        [built] = ours.build("flood")
        lock = read_lock(httpx.get(built.wheels[0].lock_url).content, "The lock").inputs
        load_whole(image := Image("builder", lock.toolchain))
        plain = ["docker", "run", "--rm", "--network=none", "--log-driver=none", image.tag, "python", "-uc", script]
        for number in range(rounds):
            _project(root / "flood", f"{script}  # {number}")
            runs.append((_flood(ours), timed(lambda: subprocess.run(plain, stdout=file, check=True))))
            say(f"A million lines: {runs[-1][0]:.2f} s, and {runs[-1][1]:.2f} s")
    own, theirs = map(median, zip(*runs, strict=True))
    yield Row("A million lines with 50 live readers, beside a container that writes to a file", own, theirs, 1.5)


def _peaks(ours: Service) -> dict[str, float]:
    peaks = {}
    for pid in Path(f"/proc/{ours.pid}/task/{ours.pid}/children").read_text().split():
        words = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
        status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
        peaks |= {part: int(status["VmHWM"].split()[0]) / 1000 for part in ("serve", "worker") if part in words}
    return peaks


def memory(root: Path, _rounds: int) -> Iterator[Row]:
    peaks = {}
    for megabytes in (10, 1000):
        printing = f"for _ in range({megabytes}): os.write(1, (b'x' * 99 + b'\\n') * 10_000)"
        with service(root / "data", log_limit="2GB") as ours:
            ours.add_project("flood", _project(root / "flood", printing, megabytes))
            [build_id] = ours.queue("flood")
            _follow(ours.url, build_id, keep=False)
            for url in (ours.wait(build_id).wheels[0].url, f"{ours.url}/api/v1/builds/{build_id}/log"):
                with httpx.stream("GET", url, timeout=None) as response:
                    if sum(map(len, response.iter_raw())) < megabytes * 1_000_000:
                        raise RuntimeError(f"{url} was cut short")
            httpx.get(f"{ours.url}/builds/{build_id}", timeout=None).raise_for_status()
            peaks[megabytes] = _peaks(ours)
        shutil.rmtree(root / "data")
    say(json.dumps(peaks))
    for part, name in (("serve", "API"), ("worker", "Worker")):
        yield Row(
            f"{name} memory with a wheel and a log of 1 GB, beside 10 MB", peaks[1000][part], peaks[10][part], 1.5, "MB"
        )
