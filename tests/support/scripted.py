"""Runs the real pipeline on a sandbox that only acts out its jobs, so that a test takes milliseconds."""

import json
import os
import shlex
import shutil
import socket
import ssl
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from support.projects import make_sdist, make_wheel, scripted_project, write
from wheelyard.cli.terminal import TerminalRecorder
from wheelyard.core.addresses import parse_source
from wheelyard.core.errors import WheelyardError
from wheelyard.core.files import remove_tree
from wheelyard.core.progress import Progress
from wheelyard.core.settings import Settings
from wheelyard.core.targets import Target
from wheelyard.images.store import StoredLayer
from wheelyard.workers.inside.build import BEFORE_BUILD_MARK
from wheelyard.workers.inside.sdist_tar import normalise
from wheelyard.workers.lock.reading import read_lock
from wheelyard.workers.pipeline import run_build
from wheelyard.workers.runtime.resources import WorkerResources
from wheelyard.workers.sandbox.interface import Exit
from wheelyard.workers.sandbox.machine import Share
from wheelyard.workers.steps.request import Request
from wheelyard.workers.tasks.rebuild import run_rebuild

# The header of an x86-64 shared library, as far as the worker reads it.
ELF = b"\x7fELF\x02\x01" + bytes(10) + b"\x03\x00\x3e\x00" + bytes(12) + b"\x40" + bytes(15) + bytes(64)
BINARY = {"path": "demo.so", "size": len(ELF), "sha256": "0" * 64, "needed": [], "python_symbols": []}


@dataclass
class Ending:
    """How a job ends, in place of doing its work."""

    code: int = 1
    output: str = ""
    out_of_memory: bool = False
    in_before_build: bool = False
    hangs: bool = False
    # The URLs that it first asks the download proxy for.
    asks: Sequence[str] = ()


@dataclass
class RanJob:
    kind: str
    job: object
    # What the worker told it: the JSON of a build or a repair.
    arguments: dict = field(default_factory=dict)

    def folder(self, target):
        return next(mount.source for mount in self.job.mounts if mount.target == target)


class ScriptedSandbox:
    """Its kinds of job are environment, wine, emulation, patch, hook, sdist, build, repair and test."""

    name, notice, has_gpu, capacity = "scripted", None, False, Share(cores=4, memory=16 << 30)

    def __init__(self):
        self.jobs = []
        # For each kind, how its next jobs end. After those, they succeed.
        self.endings = defaultdict(list)
        self.backend_asks = []
        self.asks_for_sdist = []
        # Called with each sdist job, and gives the files to add to the source's, or with None to leave out.
        self.sdist_files = lambda ran: {}
        self.tag = "cp312-cp312-manylinux_2_28_x86_64"
        # What the repair reports of the wheel's one binary. None makes a wheel with no binary.
        self.binary = dict(BINARY)
        # Called with each build job, and gives the text of the wheel's module.
        self.content = lambda ran: ""

    def ran(self, kind):
        return [ran for ran in self.jobs if ran.kind == kind]

    def prepare(self, image, progress):
        pass

    def run(self, job, output, progress):
        ran = RanJob(_kind_of(job), job)
        if ran.kind in ("repair", "test"):
            _wait_at_the_gate(ran.folder("/gate"), progress)
        if ran.kind == "repair":
            ran.arguments = json.loads((ran.folder("/gate") / "arguments").read_text())
        elif ran.kind in ("hook", "build", "sdist", "sdist_hook", "sdist_tar"):
            ran.arguments = json.loads(job.command[-1])
        self.jobs.append(ran)
        ending = self.endings[ran.kind].pop(0) if self.endings[ran.kind] else Ending(0)
        for url in ending.asks:
            _ask_the_proxy(ran.folder("/network"), url)
        output(f"{ending.output or ran.kind}\n".encode())
        while ending.hangs:
            progress.sleep(0.01)
        if ending.in_before_build:
            (ran.folder("/out") / BEFORE_BUILD_MARK).touch()
        if ending.code == 0 and (work := getattr(self, f"_{ran.kind}", None)):
            work(ran)
        return Exit(ending.code, ending.out_of_memory)

    def _hook(self, ran):
        (ran.folder("/out") / "requires.json").write_text(json.dumps(self.backend_asks))

    def _sdist_hook(self, ran):
        (ran.folder("/out") / "requires.json").write_text(json.dumps(self.asks_for_sdist))

    def _sdist(self, ran):
        tree = ran.folder("/project")
        files = {"PKG-INFO": "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n", ".git": None} | self.sdist_files(ran)
        for name, text in files.items():
            remove_tree(tree / name) if text is None else write(tree, {name: text})
        make_sdist(tree, ran.folder("/out"))

    def _sdist_tar(self, ran):
        normalise(**ran.arguments | {"raw": ran.folder("/sdist") / "raw.tar.gz", "output": ran.folder("/out")})

    def _build(self, ran):
        tag, files = (self.tag, {"demo.so": ELF}) if self.binary else ("py3-none-any", {})
        make_wheel(ran.folder("/out"), "demo", "1.0", tag=tag, code=self.content(ran), more=files)

    def _repair(self, ran):
        [wheel] = ran.folder("/wheels").iterdir()
        shutil.copyfile(wheel, ran.folder("/out") / wheel.name)
        survey = {"filename": wheel.name, "built_as": wheel.name, "binaries": [self.binary] if self.binary else []}
        survey |= {"bundled": [], "lfs_pointers": [], "has_kernel_files": False}
        (ran.folder("/out") / "survey.json").write_text(json.dumps([survey]))


def _kind_of(job):
    command = shlex.join(job.command)
    if ".inside.build " in command:
        script = json.loads(job.command[-1])["script"]
        hooks = {"requires": "hook", "sdist-requires": "sdist_hook", "sdist": "sdist"}
        return next((kind for hook, kind in hooks.items() if f'"hook": "{hook}"' in script), "build")
    kinds = {"make_environment.py": "environment", "repair": "repair", "wine.sh prepare": "wine", "/patch ": "patch"}
    kinds = {"emulation.c": "emulation", ".inside.sdist_tar ": "sdist_tar"} | kinds
    return next((kind for mark, kind in kinds.items() if mark in command), "test")


def _ask_the_proxy(folder, url):
    descriptor = os.open(folder, os.O_PATH)  # a socket's path may have only about 100 bytes
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(f"/proc/self/fd/{descriptor}/socket")
        os.close(descriptor)
        connection.sendall(f"GET / HTTP/1.0\r\nX-Method: GET\r\nX-Url: {url}\r\n\r\n".encode())
        while connection.recv(1 << 16):
            pass


def _wait_at_the_gate(folder, progress):
    while not (folder / "go").exists():
        progress.sleep(0.005)


@cache
def _trusted_certificates():
    """Loading them takes longer than a scripted build."""
    return ssl.create_default_context()


class _EmptyLayers:
    def __init__(self, folder):
        self._folder = folder

    def layers(self, layers, progress):
        # An Arm build mounts these of its Python over the native one's.
        for name in (f"python{each.name.rpartition('-')[2]}" for each in layers if each.name.startswith("arm_python")):
            write(
                self._folder, {f"include/{name}/Python.h": "", f"lib/{name}/_sysconfigdata__linux_a-linux-gnu.py": ""}
            )
        return [StoredLayer(self._folder, layer.prefix) for layer in layers]


class RecordingHost:
    def __init__(self, target=None):
        self.learned_memory = 0
        self.deliveries = []
        self.target = target

    def remember_memory(self, per_job):
        self.learned_memory = per_job

    def choose_target(self, usual):
        return self.target

    def check_plan(self, plan):
        pass

    def check_name(self, distribution):
        pass

    def before_building(self, family, digest):
        pass

    def before_verifying(self):
        return set()

    def check_verdict(self, verdict, hashes):
        pass

    def deliver(self, delivery):
        self.deliveries.append(delivery)


@dataclass
class PipelineResult:
    recorder: TerminalRecorder
    error: WheelyardError | None

    @property
    def facts(self):
        return self.recorder.facts

    @property
    def findings(self):
        return {each["code"]: each["severity"] for each in self.facts.get("findings", [])}

    @property
    def added(self):
        return [addition.name for addition in self.facts.get("added", [])]

    def steps(self, status):
        return [name for name, step in self.recorder.steps.items() if step.status == status]


class Pipeline:
    def __init__(self, folder: Path, index: str, **settings):
        self.sandbox, self.host = ScriptedSandbox(), RecordingHost()
        self.project = scripted_project(folder / "project")
        settings |= {"data": folder / "data", "cache": folder / "cache", "python_index": index, "disk_reserve": 0}
        self.resources = WorkerResources(Settings(**settings), sandbox=self.sandbox)
        self.resources.downloader.trust = _trusted_certificates()
        (folder / "layer").mkdir()
        self.resources.layers = _EmptyLayers(folder / "layer")
        self.pauses = []

    @property
    def lock_file(self):
        return read_lock(self.host.deliveries[-1].lock_file, "the last lock")

    def write_recipe(self, text):
        (self.project / "wheelyard.toml").write_text(text)

    def rebuild(self, lock_file):
        recorder = TerminalRecorder(None, lock_file.inputs.target, self.resources.settings.data)
        progress = Progress(recorder.say)
        run_rebuild(lock_file, None, "lock.json", "command-test", self.resources, recorder, progress, lambda _: None)

    def run(self, python="3.12", variant="cpu", platform="linux_x86_64", ref=None, **options):
        return self.run_for(Target(python, variant, platform), ref, **options)

    def run_for(self, target, ref=None, **options):
        self.host.target = target
        recorder = TerminalRecorder(None, target, self.resources.settings.data)
        progress = Progress(recorder.say)
        progress.sleep = self.pauses.append
        request = Request(parse_source(str(self.project)), ref, target, "command-test", **options)
        try:
            run_build(request, self.host, self.resources, recorder, progress)
        except WheelyardError as error:
            return PipelineResult(recorder, error)
        return PipelineResult(recorder, None)
