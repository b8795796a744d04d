"""Wheels, sdists, bundles and backups: first their members are changed, and then their bytes."""

import bz2
import gzip
import io
import lzma
import struct
import tarfile
import warnings
import zipfile
from contextlib import suppress

import pytest

from support.commands import ROOT
from support.elf import shared_object
from support.mutation import TEXTS, mutate_bytes, mutate_text
from support.projects import commit, git, write
from wheelyard.core.addresses import AllowedAddresses
from wheelyard.core.files import remove_tree, sha256_of
from wheelyard.core.progress import Progress
from wheelyard.core.settings import Settings
from wheelyard.service.maintenance.backups import restore
from wheelyard.wheels.artifacts import read_wheel
from wheelyard.wheels.causes import Circumstances
from wheelyard.wheels.differences import compare_wheels
from wheelyard.wheels.sdists import read_sdist
from wheelyard.workers.downloads.replay import replay_of
from wheelyard.workers.inspection.contents import compiled_names, read_contents
from wheelyard.workers.lock.model import RecordedFile, RecordedRepository
from wheelyard.workers.lock.reading import read_lock
from wheelyard.workers.lock.validation import Permissions
from wheelyard.workers.runtime.context import BuildContext
from wheelyard.workers.runtime.resources import WorkerResources
from wheelyard.workers.sources.archives import newest_time, unpack
from wheelyard.workers.sources.mistaken import check_is_source
from wheelyard.workers.tasks.bundles import supply_from
from wheelyard.workers.tasks.rebuild import load_lock

pytestmark = pytest.mark.slow

STORED = ROOT / "tests/compatibility/releases/4b5a6cb/storage"
QUIET = Progress(lambda _: None)
DLL = b"MZ".ljust(60) + struct.pack("<I4sHH16x8s4I16x", 64, b"PE", 0, 1, b"/4", 0, 0, 8, 128) + b"12:30:00"
WHEEL = {
    "demo/__init__.py": b"built = '2026-01-15 09:30'\n",
    "demo/core.cpython-312-x86_64-linux-gnu.so": shared_object(needed=["libz-0123abcd.so.1"], code=b"PyInit_core\0"),
    "demo.libs/libz-0123abcd.so.1": shared_object(debug=b"/tmp/a/b.c"),
    "demo/core.pyd": DLL,
    "demo-1.0.dist-info/METADATA": b"Metadata-Version: 2.1\nName: demo\nVersion: 1.0\nRequires-Dist: six\n\nText",
    "demo-1.0.dist-info/WHEEL": b"Wheel-Version: 1.0\n",
}
SDIST = {"a-1/setup.py": b"import setuptools\n" * 9, "a-1/src/a.c": b"int a;", "a-1/link": b""}
TAR_TYPES = [tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.DIRTYPE, tarfile.FIFOTYPE, tarfile.GNUTYPE_SPARSE, b"x", b"L"]
PAX_KEYS = ["mtime", "size", "path", "linkpath", "hdrcharset", "GNU.sparse.map", "GNU.sparse.size", "GNU.sparse.major"]


def members_of(archive):
    with tarfile.open(archive) as opened:
        return {member.name: opened.extractfile(member).read() for member in opened}


def mutate_members(rng, members):
    changed = list(members.items())
    position = rng.randrange(len(changed))
    name, content = changed[position]
    changed[position : position + 1] = rng.choice(
        [
            [(name, mutate_bytes(rng, content))],
            [(name, mutate_text(rng, content.decode("latin-1")).encode("latin-1", "replace"))],
            [(mutate_text(rng, name).encode(errors="replace").decode(), content)],
            [(name, content), (rng.choice(changed)[0], content)],
            [],
        ]
    )
    return changed


def as_zip(members, method=zipfile.ZIP_STORED, modes=(0,)):
    with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(output := io.BytesIO(), "w") as archive:
        for number, (name, content) in enumerate(members):
            member = zipfile.ZipInfo(name)
            member.external_attr = modes[number % len(modes)] << 16
            archive.writestr(member, content, method)
    return output.getvalue()


def make_zip(rng, members):
    method = rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
    content = as_zip(mutate_members(rng, members), method, rng.choices([0, 0o100644, 0o100755, 0o120777], k=3))
    return mutate_bytes(rng, content) if rng.random() < 0.5 else content


def make_tar(rng, members):
    changed = mutate_members(rng, members) if rng.random() < 0.6 else list(members.items())
    blocks, odd = [], rng.randrange(2 * len(changed))
    for number, (name, content) in enumerate(changed):
        member = tarfile.TarInfo(name)
        member.size = len(content)
        if number == odd and rng.random() < 0.5:
            member.type, member.linkname = rng.choice(TAR_TYPES), rng.choice([*members, "link", "..", "", "a" * 5000])
        elif number == odd:
            member.pax_headers = {key: rng.choice([*TEXTS[7:], "1", "0,9"]) for key in rng.sample(PAX_KEYS, 2)}
        blocks += [member.tobuf(), content, bytes(-len(content) % 512)]
    return b"".join([*blocks, bytes(1024)])


def damaged_or_not(rng, content):
    return mutate_bytes(rng, content) if rng.random() < 0.3 else content


def test_any_wheel_is_read_and_compared_or_refused(fuzz, tmp_path):
    good, path = tmp_path / "good.whl", tmp_path / "demo-1.0-py3-none-any.whl"
    good.write_bytes(as_zip(WHEEL.items()))

    def use(content):
        path.write_bytes(content)
        with suppress(ValueError):
            read_contents(path, path.name, tmp_path).model_dump_json()
        assert read_wheel(path, path.name).name == "demo"
        compiled_names(path)
        assert [each.model_dump_json() for each in compare_wheels(good, path, tmp_path, Circumstances())]

    assert fuzz(lambda rng: make_zip(rng, WHEEL), use, 130).keys() == {"accepted", "invalid-wheel"}


def test_any_sdist_is_unpacked_into_its_folder_or_refused(fuzz, tmp_path):
    path, tree = tmp_path / "a-1.tar.gz", tmp_path / "around/tree"

    def make(rng):
        if rng.random() < 0.3:
            return make_zip(rng, SDIST)
        compress = rng.choice([bytes, gzip.compress, bz2.compress, lambda content: lzma.compress(content, preset=0)])
        return damaged_or_not(rng, compress(make_tar(rng, SDIST)))

    def use(content):
        path.write_bytes(content)
        try:
            check_is_source(path, str(path))
            newest_time(path, "it")
            unpack(path, "it", tree, QUIET, strip_top=True)
        finally:
            remove_tree(tree)
            assert list(tmp_path.glob("around/*")) == []

    assert fuzz(make, use, 150).keys() >= {"accepted", "bad-archive"}


def test_any_sdist_from_a_sandbox_is_read_or_refused(fuzz, tmp_path):
    path, files = tmp_path / "a-1.tar.gz", SDIST | {"a-1/PKG-INFO": b"Name: a\nVersion: 1\n"}

    def use(content):
        path.write_bytes(content)
        read_sdist(path, path.name)

    outcomes = fuzz(lambda rng: damaged_or_not(rng, gzip.compress(make_tar(rng, files))), use, 150)
    assert outcomes.keys() >= {"accepted", "invalid-sdist"}


def test_any_bundle_is_loaded_or_refused(fuzz, tmp_path):
    members, path = members_of(STORED / "bundle-without-packages.gz"), tmp_path / "bundle"
    resources = WorkerResources(Settings(data=tmp_path / "data", cache=tmp_path / "cache"))

    def use(content):
        path.write_bytes(content)
        lock_file, bundle = load_lock(str(path), Permissions(), resources, QUIET)
        (work := tmp_path / "work").mkdir()
        try:
            supply_from(bundle, BuildContext.create(resources, work, "fuzz", QUIET), lock_file.inputs)
        finally:
            remove_tree(work)

    results = fuzz(lambda rng: damaged_or_not(rng, make_tar(rng, members)), use, 20)
    assert results.keys() >= {"accepted", "bad-bundle"}


def test_any_downloads_in_a_bundle_are_replayed_or_refused(fuzz, tmp_path):
    path, resources = tmp_path / "bundle", WorkerResources(Settings(data=tmp_path / "data", cache=tmp_path / "cache"))
    lock = read_lock(members_of(STORED / "bundle-without-packages.gz")["lock.json"], "it").inputs
    head = commit(write(library := tmp_path / "library", {"value": "1"}))
    git(library, "repack", "--quiet")
    [pack] = library.glob(".git/objects/pack/*.pack")
    file = RecordedFile(url="https://a.test/a", sha256=sha256_of(library / "value"), size=1, headers={})
    refs = {"default_branch": "main", "refs": {"refs/heads/main": head}}
    cloned = RecordedRepository(url="https://a.test/b", commit=head, other_commits=(), pack="0" * 64, size=1, **refs)
    lock = lock.with_downloads((file, cloned))
    members = {f"files/{file.sha256}": b"1", f"git/{cloned.key}.pack": pack.read_bytes()}

    def use(content):
        path.write_bytes(content)
        (work := tmp_path / "work").mkdir()
        try:
            supply_from(path, context := BuildContext.create(resources, work, "fuzz", QUIET), lock)
            replay = replay_of(context, lock, AllowedAddresses(frozenset(), local_paths=False))
            assert replay.files[0].path.read_bytes() == b"1"
            assert git(replay.repositories[0].folder, "show", "main:value") == "1"
        finally:
            remove_tree(work)

    assert fuzz(lambda rng: make_tar(rng, members), use, 16).keys() >= {"accepted", "bad-bundle", "needs-network"}


def test_any_backup_is_restored_or_refused(fuzz, tmp_path):
    members, path = members_of(STORED / "backup.tar.gz"), tmp_path / "backup"
    members = {name: content for name, content in members.items() if "/" not in name or name.count("/0")}

    def use(content):
        path.write_bytes(content)
        try:
            restore(Settings(data=tmp_path / "data"), path)
        finally:
            remove_tree(tmp_path / "data")

    assert "bad-backup" in fuzz(lambda rng: damaged_or_not(rng, make_tar(rng, members)), use, 4)
