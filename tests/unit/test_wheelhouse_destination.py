"""What `--out` holds after a wheelhouse is written there."""

import shutil

import pytest

from support.wheelhouse_records import package_in, wheelhouse_of
from wheelyard.cli.wheelhouse_destination import destination_for
from wheelyard.core.errors import InputError
from wheelyard.core.progress import Progress
from wheelyard.wheels.wheelhouse_files import install_command_in
from wheelyard.workers.sources.folders import Folder

REPORTS, LOCK_FILES = {"report.txt", "report.json"}, {"pylock.toml", "requirements.txt"}


@pytest.fixture
def put(tmp_path):
    def written(*packages, out="out", **fields):
        files = {each.wheel.filename: tmp_path / "store" / each.wheel.filename for each in packages if each.wheel}
        files |= {f"{name}.lock.json": path for name, path in files.items() if name.startswith("built")}
        return destination_for(tmp_path / out, ()).write(wheelhouse_of(*packages, **fields), files)

    return written


@pytest.fixture
def package(tmp_path):
    return lambda *arguments, **fields: package_in(tmp_path / "store", *arguments, **fields)


def names_in(folder):
    return {path.name.replace("-py3-none-any.whl", "") for path in folder.iterdir()}


def test_only_the_earlier_set_s_own_wheels_are_removed(put, package, tmp_path):
    out = tmp_path / "out"
    vendored = package("vendored", source=(out / "vendored-1.0-py3-none-any.whl").as_uri())
    put(package("built"), package("kept"), package("edited"), vendored)
    package_in(out, "mine")
    (out / "edited-1.0-py3-none-any.whl").write_text("changed by hand")
    put(package("built", "2.0"), package("kept"))
    wheels = {"built-2.0", "built-2.0.lock.json", "kept-1.0", "mine-1.0", "edited-1.0", "vendored-1.0"}
    assert names_in(out) == wheels | REPORTS | LOCK_FILES


def test_a_failed_set_takes_the_earlier_lock_files_away(put, package, tmp_path):
    put(package("a"), package("b"))
    made = put(package("a"), package("b", "2.0", state="failed", wheel=None), status="failed")
    assert (names_in(tmp_path / "out"), made.install_command) == ({"a-1.0"} | REPORTS, None)
    assert not destination_for(tmp_path / "out", ()).takes(wheelhouse_of(status="failed"))


@pytest.mark.parametrize("name", sorted(REPORTS | LOCK_FILES))
def test_a_user_s_file_is_never_replaced(put, package, tmp_path, name):
    put(package("a"))
    (tmp_path / "link").symlink_to(tmp_path / "out" / name)
    with pytest.raises(InputError, match="which it is made from"):
        destination_for(tmp_path / "out", [tmp_path / "link"])
    (tmp_path / "out" / name).write_text("mine")
    with pytest.raises(InputError, match="which Wheelyard did not write"):
        destination_for(tmp_path / "out", ())


@pytest.mark.parametrize("name", ["set.zip", "set.tar.gz", "set.tar"])
def test_an_archive_holds_one_folder(put, package, tmp_path, name):
    put(package("built"), out=name)
    shutil.unpack_archive(tmp_path / name, tmp_path, **({} if name.endswith("zip") else {"filter": "data"}))
    assert names_in(tmp_path / "set") == {"built-1.0", "built-1.0.lock.json"} | REPORTS | LOCK_FILES
    wheel = "built-1.0-py3-none-any.whl"
    assert (tmp_path / "set" / wheel).read_bytes() == (tmp_path / "store" / wheel).read_bytes()


def test_a_wheelhouse_inside_a_project_is_not_part_of_its_source(put, package, tmp_path):
    put(package("a"), out="project/wheelhouse")
    (tmp_path / "project/report.json").write_text("{}")
    assert Folder(tmp_path / "project", (), Progress(print)).files() == ["report.json"]


def test_the_install_command_is_quoted_for_the_target_s_shell():
    assert install_command_in("my set", "linux_x86_64").endswith("-r 'my set/requirements.txt'")
    assert install_command_in("my set", "win_amd64").endswith('-r "my set/requirements.txt"')
