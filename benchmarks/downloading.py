"""A 1 GB download through the proxy, beside curl's, and a build that downloads nothing, beside one with no proxy."""

import json
import os
import random
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.measuring import Row, free_port, say, timed
from benchmarks.ours import ROOT
from wheelyard.core.files import remove_tree, sha256_of
from wheelyard.core.progress import Progress
from wheelyard.core.settings import Settings
from wheelyard.images.layers import LayerRole, locked_layer
from wheelyard.workers.downloads.certificates import new_authority, server_certificate
from wheelyard.workers.runtime.resources import WorkerResources

_MEGABYTES = 1000
_MOST_MEGABYTES_OF_MEMORY = 300
# Each folder of the server, and the bytes per second that it sends. 0 is no limit.
_LINKS = {"1 Gbit/s": ("gigabit", 125_000_000), "loopback speed": ("loopback", 0)}
_SERVER = """
user root; daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; scgi_temp_path t; uwsgi_temp_path t;
    server {{ listen 127.0.0.1:{port} ssl; ssl_certificate server.pem; ssl_certificate_key server.pem; {locations} }}
}}
"""
_RECIPE = """
packages = ["curl"]
command = '''
curl --silent --show-error --fail --output /tmp/file --write-out 'seconds %{{time_total}}\\n' {url}
grep -h -A30 'Name:.nginx' /proc/[0-9]*/status | grep VmHWM
pip wheel --quiet --no-build-isolation --no-deps .
'''
"""
_WITHOUT_PROXY = """
from wheelyard.__main__ import main
from wheelyard.workers.builder import building, network
building.job_network = lambda context, *_: network.JobNetwork(context)
main()
"""
_WITH_PROXY = _WITHOUT_PROXY.replace("building.job_network =", "_ =")


@dataclass(frozen=True)
class _Run:
    seconds: float
    megabytes: float
    log: str
    downloads: list[dict[str, object]]

    def figure_after(self, word: str) -> float:
        return float(self.log.partition(f"\n{word}")[2].split()[0])


def download(root: Path, rounds: int) -> Iterator[Row]:
    """The build's cost is its whole time, less that of the same build with an empty file. So it includes storing."""
    with _serving(root) as host:
        sha256, peaks = sha256_of(root / "files/large"), []

        def build(folder: str, name: str) -> _Run:
            (root / "recipe.toml").write_text(_RECIPE.format(url=f"https://{host}/{folder}/{name}"))
            remove_tree(root / "data")
            return _build(root, _WITH_PROXY, "--recipe", str(root / "recipe.toml"), "--allow-host", host)

        build("loopback", "empty")
        for link, (folder, _) in _LINKS.items():
            curl = [
                "curl",
                "-sSf",
                "--cacert",
                root / "authority.pem",
                "-o",
                root / "copy",
                f"https://{host}/{folder}/large",
            ]
            theirs, of_tool, of_build = [], [], []
            for _ in range(rounds):
                theirs.append(timed(partial(subprocess.run, curl, check=True)))
                (root / "copy").unlink()
                empty, large = build(folder, "empty"), build(folder, "large")
                assert large.downloads[0]["sha256"] == sha256
                of_tool.append(large.figure_after("seconds"))
                of_build.append(large.seconds - empty.seconds)
                peaks.append(large.megabytes + large.figure_after("VmHWM:") * 1024 / 1e6)
                say(f"{link}: curl {theirs[-1]:.2f} s, in a build {of_tool[-1]:.2f} s, added {of_build[-1]:.2f} s")
            target, median = 1.5 if folder == "gigabit" else None, statistics.median
            yield Row(f"1 GB at {link}: curl in a build, beside curl alone", median(of_tool), median(theirs), target)
            yield Row(f"1 GB at {link}: all that it adds to the build", median(of_build), median(theirs), target)
        yield Row(
            "Peak memory of the command and nginx, beside the limit", max(peaks), _MOST_MEGABYTES_OF_MEMORY, 1, "MB"
        )


def no_download(root: Path, rounds: int) -> Iterator[Row]:
    cases = {
        "none": (_WITHOUT_PROXY,),
        "no host": (_WITH_PROXY,),
        "a host": (_WITH_PROXY, "--allow-host", "example.test"),
    }
    times: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(1 + 5 * rounds):
        for name, arguments in cases.items():
            times[name].append(_build(root, *arguments, "--no-cache").seconds)
    medians = {name: statistics.median(seconds[1:]) for name, seconds in times.items()}
    for name in ("no host", "a host"):
        yield Row(f"A build with no download and {name} allowed, beside no proxy", medians[name], medians["none"], 1.05)


def _build(root: Path, program: str, *options: str) -> _Run:
    env = os.environ | {"WHEELYARD_DATA": str(root / "data")}
    if (authority := root / "authority.pem").exists():
        env["WHEELYARD_CA_BUNDLE"] = str(authority)
    arguments = ["build", str(ROOT / "examples/hello"), "--json", "--out", str(root / "wheels"), *options]
    with (root / "log").open("w+") as log, (root / "json").open("w+") as output:
        started = time.perf_counter()
        process = subprocess.Popen([sys.executable, "-c", program, *arguments], env=env, stdout=output, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, status
    assert status == 0, (root / "log").read_text()
    [build] = json.loads((root / "json").read_text())["builds"]
    return _Run(seconds, usage.ru_maxrss * 1024 / 1e6, (root / "log").read_text(), build["downloads"])


@contextmanager
def _serving(root: Path) -> Iterator[str]:
    (files := root / "files").mkdir()
    (files / "empty").touch()
    with (files / "large").open("wb") as file:
        file.writelines(map(random.Random(1).randbytes, [1_000_000] * _MEGABYTES))
        os.fsync(file.fileno())
    (authority, key), port = new_authority(), free_port()
    (root / "authority.pem").write_text(authority)
    (root / "server.pem").write_text(server_certificate(["127.0.0.1"], key))
    locations = " ".join(
        f"location /{name}/ {{ alias {files}/; limit_rate {rate}; }}" for name, rate in _LINKS.values()
    )
    (root / "nginx.conf").write_text(_SERVER.format(port=port, locations=locations))
    [layer] = WorkerResources(Settings()).layers.layers([locked_layer(LayerRole.PROXY)], Progress(say))
    with subprocess.Popen(
        [layer.folder / "sbin/nginx", "-e", "stderr", "-p", root, "-c", root / "nginx.conf"]
    ) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
            yield f"127.0.0.1:{port}"
        finally:
            server.terminate()
