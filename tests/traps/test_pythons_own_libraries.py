"""Python has its own SQLite, OpenSSL and others, in a folder that setuptools names in every link."""

import pytest

from support.projects import asserting, c_project, write

pytestmark = [pytest.mark.sandbox, pytest.mark.long]

_OWN_SQLITE = """before-build = '''
mkdir /tmp/own && cd /tmp/own
echo 'int sqlite3_libversion_number(void) {{ return 7; }}' >own.c
gcc own.c -shared -Wl,-soname,libsqlite3.so.0 -o libsqlite3.so.0
ln -s libsqlite3.so.0 libsqlite3.so
export {}
'''
"""


def using_sqlite(folder):
    declared = "int sqlite3_libversion_number(void);"
    project = c_project(folder, answer="sqlite3_libversion_number()", options='libraries=["sqlite3"]')
    return write(project, {"module.c": declared + "\n" + (project / "module.c").read_text()})


@pytest.mark.parametrize(
    ("python", "recipe", "version"),
    [
        ("3.9", 'packages = ["libsqlite=3.46.1"]\n', 3046001),
        ("3.12", 'packages = ["libsqlite=3.46.1"]\n', 3046001),
        ("3.12", _OWN_SQLITE.format("LDFLAGS=-L/tmp/own LD_LIBRARY_PATH=/tmp/own"), 7),
        ("3.12", _OWN_SQLITE.format('LDFLAGS="-L/tmp/own -Wl,-rpath,/tmp/own"'), 7),
    ],
    ids=["package-3.9", "package-3.12", "library-path", "run-path"],
)
def test_the_wheel_gets_the_library_that_the_build_linked(wheelyard, tmp_path, python, recipe, version):
    recipe += asserting(f"import demo; assert demo.answer() == {version}, demo.answer()")
    outcome = wheelyard.build(write(using_sqlite(tmp_path / "app"), {"wheelyard.toml": recipe}), "--python", python)
    assert any(name.startswith("demo.libs/libsqlite3-") for name in outcome.members)


def test_a_build_cannot_link_to_the_sqlite_of_python_3_9(wheelyard, tmp_path):
    project = write(using_sqlite(tmp_path / "app"), {"wheelyard.toml": "auto-fix = false"})
    outcome = wheelyard.build(project, "--python", "3.9")
    assert outcome.code == 1
    assert "cannot find -lsqlite3" in outcome.log
