"""Normalising, labelling and reading sdists, and finding what one forgot."""

import io
import tarfile
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wheelyard.core.errors import BuildFailedError
from wheelyard.wheels.sdists import files_of, read_sdist
from wheelyard.workers.diagnosis.forgotten_files import find_forgotten_file
from wheelyard.workers.inside.sdist_tar import normalise
from wheelyard.workers.inside.sdist_version import with_local_version
from wheelyard.workers.runtime.failure import Omissions

PKG_INFO = b"Metadata-Version: 2.1\nName: My.Lib\nVersion: 1.0\n"


def tar(path, members):
    """Each member is a name, its content, and the attributes of its header."""
    with tarfile.open(path, "w:gz") as archive:
        for name, content, attributes in members:
            info = tarfile.TarInfo(name)
            for key, value in {"size": len(content), **attributes}.items():
                setattr(info, key, value)
            archive.addfile(info, io.BytesIO(content))
    return path


def normalised(raw):
    normalise(raw, raw.parent, "my-lib", "1.0", 1_700_000_000, "any", label=False)
    return raw.with_name("my_lib-1.0.tar.gz")


@settings(max_examples=25)
@given(st.dictionaries(st.from_regex(r"([ab]/){0,2}[cdé]{1,120}", fullmatch=True), st.binary(max_size=9)), st.randoms())
def test_the_bytes_depend_only_on_the_files(tmp_path_factory, files, random):
    files, results = files | {"PKG-INFO": PKG_INFO}, []
    for top in ("My.Lib-1.0", "./my_lib-1.0"):
        header = {"mtime": random.randrange(2**31), "uid": random.randrange(999), "uname": top}
        header |= {"mode": random.choice([0o600, 0o644, 0o664])}
        members = [(f"{top}/{name}", content, header) for name, content in files.items()]
        random.shuffle(members)
        results.append(normalised(tar(tmp_path_factory.mktemp("sdist") / "raw.tar.gz", members)))
    assert results[0].read_bytes() == results[1].read_bytes()
    assert {file.path: file.open().read() for file in files_of(results[0])} == files
    assert read_sdist(results[0], results[0].name).name == "my-lib"


def test_programs_symlinks_and_empty_folders_stay_and_hard_links_become_files(tmp_path):
    members = [
        ("x-1/run", b"echo", {"mode": 0o4700}),
        ("x-1/empty", b"", {"type": tarfile.DIRTYPE}),
        ("x-1/soft", b"", {"type": tarfile.SYMTYPE, "linkname": "run"}),
        ("x-1/hard", b"", {"type": tarfile.LNKTYPE, "linkname": "x-1/run"}),
    ]
    with tarfile.open(normalised(tar(tmp_path / "raw.tar.gz", members))) as archive:
        found = [(each.name[11:], each.type, each.mode, each.size, each.linkname) for each in archive]
    assert found[1:] == [
        ("empty", tarfile.DIRTYPE, 0o755, 0, ""),
        ("hard", tarfile.REGTYPE, 0o755, 4, ""),
        ("run", tarfile.REGTYPE, 0o755, 4, ""),
        ("soft", tarfile.SYMTYPE, 0o755, 0, "run"),
    ]


@pytest.mark.parametrize(
    ("member", "reason"),
    [
        (("my_lib-1.0/../x", b"", {}), "outside its top folder"),
        (("other/x", b"", {}), "outside its top folder"),
        (("my_lib-1.0/a/x", b"", {"type": tarfile.SYMTYPE, "linkname": "../../x"}), "leads out"),
        (("my_lib-1.0/x", b"", {"type": tarfile.SYMTYPE, "linkname": "/x"}), "leads out"),
        (("my_lib-1.0/x", b"", {"type": tarfile.LNKTYPE, "linkname": "elsewhere/x"}), "leads out"),
        (("my_lib-1.0/x", b"", {"type": tarfile.FIFOTYPE}), "a device or a pipe"),
        (("my_lib-1.0/PKG-INFO", b"", {}), "2 PKG-INFO files"),
    ],
)
def test_a_bad_sdist_is_refused_with_the_reason(tmp_path, member, reason):
    path = tar(tmp_path / "my_lib-1.0.tar.gz", [("my_lib-1.0/PKG-INFO", PKG_INFO, {}), member])
    with pytest.raises(BuildFailedError, match=reason):
        read_sdist(path, path.name)


def test_an_sdist_must_be_whole_and_have_its_own_name(tmp_path):
    path = tar(tmp_path / "my_lib-1.0.tar.gz", [("my_lib-1.0/PKG-INFO", PKG_INFO, {})])
    with pytest.raises(BuildFailedError, match=r"says my-lib 1\.0"):
        read_sdist(path, "other-1.0.tar.gz")
    path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(BuildFailedError, match="not a valid sdist"):
        read_sdist(path, path.name)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("backend", "text", "table"),
    [
        ("any", "[tool.x]\nversion = '1.0'\n[project]\nname = 'a'\nversion = '1.0' # note\n", "project"),
        ("poetry.core", '[tool.poetry]\nversion = "1.0"\n', "poetry"),
        ("mesonpy", '[project]\nname = "a"\ndynamic = [\n  "version",\n  "readme",\n]\n', "project"),
        ("maturin", '[project]\nname = "a"\n', "project"),
    ],
)
def test_a_local_version_reaches_the_backend_and_the_metadata(backend, text, table, newline):
    files = {"pyproject.toml": text.replace("\n", newline), "PKG-INFO": "Name: a\nVersion: 1.0\n\nVersion: two"}
    changed = with_local_version(files, "1.0", "7.h1", backend)
    document = tomllib.loads(changed["pyproject.toml"])
    found = document.get(table) or document["tool"][table]
    assert (found["version"], "version" in found.get("dynamic", ())) == ("1.0+7.h1", False)
    assert document.get("tool", {}).get("x", {"version": "1.0"}) == {"version": "1.0"}
    assert changed["PKG-INFO"] == "Name: a\nVersion: 1.0+7.h1\n\nVersion: two"


def test_a_version_that_the_backend_insists_on_computing_stays():
    assert with_local_version({"pyproject.toml": '[project]\ndynamic = ["version"]\n'}, "1", "7", "hatchling") is None


@pytest.mark.parametrize(
    ("log", "subject"),
    [
        ("FileNotFoundError: [Errno 2] No such file or directory: '/project/VERSION'", "VERSION"),
        ("IOError: [Errno 2] No such file or directory: 'VERSION'", "VERSION"),
        ("src/a.c:1:10: fatal error: ../lib/b.h: No such file or directory", "lib/b.h"),
        ("  Cannot find source file:\n\n    lib/b.h", "lib/b.h"),
        ('add_subdirectory given source "lib" which is not an existing directory.', "lib/"),
        ("ModuleNotFoundError: No module named 'tools.stamp'", "tools/stamp.py"),
        ("fatal error: /usr/include/b.h: No such file or directory", None),
        ("warning: no files found matching 'VERSION', which is missing", None),
        ("lib/b.h:3: error: expected ';'", None),
        ("error: the lib is missing", None),
    ],
)
def test_a_log_names_the_forgotten_file(log, subject):
    omissions = Omissions(frozenset({"VERSION", "lib/", "lib/b.h", "tools/stamp.py"}), ".", "setuptools.build_meta")
    found = find_forgotten_file(omissions, log.split("\n"), 1)
    assert (found and found.subject) == subject
