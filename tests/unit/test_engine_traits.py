"""Hosts that the tests cannot start: SELinux, AppArmor, an engine in a VM. `test_engines.py` has real ones."""

import errno
import os
import subprocess

import pytest

from support.projects import write
from wheelyard.workers.sandbox import namespaces, trial
from wheelyard.workers.sandbox.engine_traits import EngineTraits
from wheelyard.workers.sandbox.interface import User

ME = User(1000, 1000)
DENIED = "A sandbox could not write to a mount in /data: Permission denied"
SELINUX = {"SecurityOptions": ["name=seccomp,profile=builtin", "name=selinux"]}
ROOTLESS = {"SecurityOptions": ["name=rootless"]}
IN_A_VM = {"OperatingSystem": "Docker Desktop", "KernelVersion": "6.10.14-linuxkit"}


@pytest.fixture(autouse=True)
def _not_root(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: ME.uid)


def engine(hosts_the_worker=False, **info):
    usual = {"NCPU": 2, "MemTotal": 2**32, "Driver": "overlay2", "OperatingSystem": "Fedora", "ServerVersion": "28"}
    return EngineTraits(usual | {"KernelVersion": os.uname().release} | info, {}, hosts_the_worker=hosts_the_worker)


def test_only_an_engine_with_selinux_is_asked_for_no_label():
    assert engine().security_options(ME) == {"SecurityOpt": ["no-new-privileges"]}
    assert engine(**SELINUX).security_options(ME) == {"SecurityOpt": ["no-new-privileges", "label=disable"]}


@pytest.mark.parametrize(
    ("traits", "uid"),
    [
        (ROOTLESS, 0),
        (IN_A_VM, 0),
        ({"OperatingSystem": "Docker Desktop"}, 1000),  # in WSL, whose kernel it shares
        (ROOTLESS | {"hosts_the_worker": True}, 1000),
        ({}, 1000),
    ],
)
def test_a_job_has_uid_0_only_where_that_is_the_workers_user(traits, uid):
    assert engine(**traits).user_inside(ME).uid == uid


@pytest.mark.parametrize(
    ("traits", "failure", "cause"),
    [
        (SELINUX, DENIED, "SELinux"),
        (ROOTLESS, DENIED, "rootless"),
        (IN_A_VM, DENIED, "file share"),
        (IN_A_VM, "Mounts denied: The path /srv/data is not shared from the host", "file share"),
        ({}, "bind source path does not exist: /tmp/data", "does not see"),
        ({}, "exec /mkdir: exec format error", "x86-64"),
    ],
)
def test_a_failed_trial_names_its_cause(traits, failure, cause):
    assert cause in engine(**traits).likely_cause(failure)[0]
    assert engine(**traits).likely_cause("runc is not installed")[0] == ""


def test_limits_that_an_engine_ignores_are_named():
    assert engine(MemoryLimit=True, PidsLimit=True, CgroupVersion="2", **ROOTLESS).notice is None
    assert engine(MemoryLimit=False, PidsLimit=True).notice == "Docker enforces no memory limit here."


@pytest.mark.parametrize("restricted", [False, True])
def test_apparmor_is_named_where_it_denies_user_namespaces(tmp_path, monkeypatch, restricted):
    values = {"kernel/apparmor_restrict_unprivileged_userns": f"{restricted:d}\n", "user/max_user_namespaces": "9\n"}
    monkeypatch.setattr(namespaces, "KERNEL_SETTINGS", write(tmp_path, values))
    error = namespaces.refusal("bwrap: setting up uid map: Permission denied")
    assert ("AppArmor" in error.message, "bwrap-userns-restrict" in error.hint) == (restricted, restricted)


def test_the_trials_program_makes_folders_and_exits_with_the_errno(tmp_path):
    (program := tmp_path / "program").write_bytes(trial.executable())
    program.chmod(0o755)
    assert subprocess.run([program, tmp_path / "a", tmp_path / "a/b"]).returncode == 0
    assert (tmp_path / "a/b").is_dir()
    assert subprocess.run([program, tmp_path / "c", tmp_path / "d/e"]).returncode == errno.ENOENT
