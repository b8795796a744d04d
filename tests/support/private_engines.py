"""Container engines that a test starts for itself: Podman, and a recent Docker with the containerd image store.

Each has its own socket and storage, and runs in its own mount, network and process namespaces. So it cannot touch the
machine's engine or firewall, and nothing of it outlives the test. Starting one needs root.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import docker
import pytest
from filelock import FileLock

from support.commands import ROOT, Wheelyard, run, wait_for
from support.debian import debian_mirror
from support.programs import installed
from support.projects import write
from wheelyard.core.files import remove_tree
from wheelyard.core.settings import Settings

_NOBODY = 65534
_DEBIAN_SUITE = "forky"
_DEBIAN_PACKAGES = ("docker.io", "containerd", "rootlesskit")


@dataclass
class PrivateEngine:
    folder: Path
    rootless: bool

    @property
    def url(self):
        return f"unix://{self.folder}/engine.sock"

    def client(self):
        return closing(docker.DockerClient(self.url, timeout=600))

    def answers(self):
        try:
            with self.client() as client:
                return client.ping()
        except (docker.errors.DockerException, OSError):
            return False

    def wheelyard(self):
        """The command in a new folder, as the user that runs this engine."""
        folder = Path(tempfile.mkdtemp(dir=self.folder, prefix="user-"))
        command = Wheelyard(folder, sandbox="docker")
        command.variables["DOCKER_HOST"] = self.url
        if self.rootless:
            os.chown(folder, _NOBODY, _NOBODY)
            command.program = ["unshare", "--mount", *_as_nobody(self.folder), *command.program]
            command.variables["HOME"] = str(self.folder / "home")
            command.settings["cache"] = self.folder / "home/cache"
        return command


@contextmanager
def private_engine(name, programs_of_the_host=()):
    """`name` is "podman" or "containerd", after "rootless-" to run it as an ordinary user, or "userns-remap".

    The engine finds `programs_of_the_host` on its PATH. They do nothing.
    """
    rootless, kind = name.startswith("rootless-"), name.removeprefix("rootless-")
    if os.geteuid() != 0 or not all(map(shutil.which, ["apt-get", "catatonit", *["newuidmap"] * rootless])):
        pytest.skip("a private engine needs root, and Debian's catatonit; a rootless one needs uidmap too")
    # Not in pytest's folders, which only root can enter.
    folder = Path(tempfile.mkdtemp(prefix="wheelyard-engine-"))
    engine = PrivateEngine(folder, rootless)
    command, programs = _podman(engine) if kind == "podman" else _docker(engine, remap=kind == "userns-remap")
    # Podman's package brings the runc and the slirp4netns that Docker needs too.
    path = [folder / "bin", *programs, installed("podman") / "bin", "/usr/bin", "/usr/sbin"]
    env = {"PATH": ":".join(map(str, path)), "HOME": str(folder / "home"), "XDG_RUNTIME_DIR": str(folder / "run")}
    for name in programs_of_the_host:
        (write(folder / "bin", {name: "#!/bin/sh\n"}) / name).chmod(0o755)
    write(
        folder,
        {"subids": "nobody:200000:65536\nnogroup:200000:65536\n", "run/.keep": "", "cdi/.keep": "", "home/.keep": ""},
    )
    script = "mount -t tmpfs tmpfs /run; mount -t tmpfs tmpfs /var/lib"
    script += f"; mount --bind {folder}/subids /etc/subuid; mount --bind {folder}/subids /etc/subgid"
    if rootless:
        # slirp4netns needs it. Where no udev runs, the machine's own is only for root.
        script += "; mkdir -p /dev/net; mount -t tmpfs -o mode=755 tmpfs /dev/net; mknod -m 666 /dev/net/tun c 10 200"
        command = [*_as_nobody(folder), *command]
        _copy_layers(folder / "home/cache/layers")
        run("chown", "-hR", f"{_NOBODY}:{_NOBODY}", folder)
    folder.chmod(0o755)
    apart = ["unshare", "--mount", "--net", "--pid", "--kill-child", "--mount-proc", "catatonit"]
    with (folder / "log").open("w") as log:
        argv = [*apart, "--", "sh", "-ec", f'{script}; exec "$@"', "sh", *command]
        process = subprocess.Popen(argv, env=env, cwd=folder, stdout=log, stderr=log)
    try:
        wait_for(lambda: process.poll() is not None or engine.answers(), (folder / "log").read_text)
        assert process.poll() is None, (folder / "log").read_text()
        yield engine
    finally:
        process.kill()
        process.wait()
        wait_for(lambda: not engine.answers())
        remove_tree(folder)


def _podman(engine):
    prefix, folder = installed("podman"), engine.folder
    configuration = f"""
        [containers]
        seccomp_profile = "{prefix}/share/containers/seccomp.json"
        default_ulimits = []
        [engine]
        cgroup_manager = "cgroupfs"
        events_logger = "file"
        conmon_path = ["{prefix}/bin/conmon"]
        cdi_spec_dirs = ["{folder}/cdi"]
    """
    policy = (prefix / "etc/containers/policy.json").read_text()
    write(folder, {"containers.conf": configuration, "home/.config/containers/policy.json": policy})
    storage = ["--root", folder / "storage", "--runroot", folder / "run/storage", "--storage-driver", "overlay"]
    podman = ["env", f"CONTAINERS_CONF={folder}/containers.conf", "podman", *storage]
    return [*podman, "system", "service", "--time=0", engine.url], []


def _docker(engine, remap):
    folder, debian = engine.folder, _debian_programs()
    configuration = {
        "hosts": [engine.url],
        "data-root": str(folder / "storage"),
        "exec-root": str(folder / "run/docker"),
        "pidfile": str(folder / "run/docker.pid"),
        "init-path": shutil.which("catatonit"),
        "features": {"containerd-snapshotter": not remap},
        "userns-remap": "nobody:nogroup" * remap,
        "cdi-spec-dirs": [str(folder / "cdi")],
        "bridge": "none",
        "iptables": False,
        "ip6tables": False,
    }
    write(folder, {"daemon.json": json.dumps(configuration)})
    own_user_namespace = [
        "rootlesskit",
        "--net=slirp4netns",
        "--copy-up=/etc",
        "--copy-up=/run",
        "--propagation=rslave",
    ]
    dockerd = ["dockerd", "--config-file", folder / "daemon.json"]
    return [*own_user_namespace * engine.rootless, *dockerd], [debian / "usr/bin", debian / "usr/sbin"]


def _as_nobody(folder):
    """A command prefix, for a new mount namespace. Of root's home, it shows only the programs that the tests run."""
    home, kept = Path.home(), folder / "roots-home"
    needed = [Path(sys.base_prefix), ROOT, Settings().cache / "test-programs"]
    steps = [["mkdir", "-p", kept], ["mount", "--bind", home, kept], ["mount", "-t", "tmpfs", "tmpfs", home]]
    for path in (path for path in needed if path.is_relative_to(home)):
        steps += [["mkdir", "-p", path], ["mount", "--bind", kept / path.relative_to(home), path]]
    script = "; ".join(shlex.join(map(str, step)) for step in [*steps, ["umount", kept]])
    user = ["setpriv", f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups"]
    return ["sh", "-ec", f'{script}; exec "$@"', "sh", *user]


def _copy_layers(target):
    """Spare the other user assembling the usual layers again."""
    target.mkdir(parents=True)
    names = ("system-2.28", "libraries", "shell", "tools", "helpers", "proxy", "compiler-13-2.28", "python-3.12")
    for name in (*names, "bubblewrap"):
        for layer in (Settings().cache / "layers").glob(f"{name}-*"):
            run("cp", "--archive", "--reflink=auto", layer, target)


def _debian_programs():
    """Unpack a newer Debian's container tools, which conda-forge lacks. The machine's own packages stay as they are."""
    prefix = Settings().cache / "test-programs" / f"debian-{_DEBIAN_SUITE}-engines"
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{prefix}.lock"), tempfile.TemporaryDirectory() as scratch:
        if not (prefix / ".complete").exists():
            source, key = debian_mirror(), "/usr/share/keyrings/debian-archive-keyring.gpg"
            write(Path(scratch), {"etc/engines.list": f"deb [signed-by={key}] {source} {_DEBIAN_SUITE} main\n"})
            apart = {"Etc::SourceList": "/dev/null", "Etc::SourceParts": f"{scratch}/etc", "State::Lists": scratch}
            apt = ["apt-get", f"-oDir::Cache={scratch}", *(f"-oDir::{name}={value}" for name, value in apart.items())]
            run(*apt, "update")
            run(*apt, "download", *_DEBIAN_PACKAGES, cwd=scratch)
            for package in Path(scratch).glob("*.deb"):
                run("dpkg-deb", "--extract", package, prefix)
            (prefix / ".complete").touch()
    return prefix
