"""`wheelyard wheelhouse` from each kind of file to a result that installs."""

import json
import shutil

import pytest

from support.commands import HOST_PYTHON, pip, run, run_in_shell
from support.projects import commit, make_sdist, make_wheel, scripted_project, write

pytestmark = pytest.mark.sandbox


@pytest.fixture
def make(wheelyard, server):
    def made(*arguments, code=0):
        outcome = wheelyard.run("wheelhouse", *arguments, "--python", HOST_PYTHON, python_index=server.index)
        assert outcome.code == code, outcome.stdout + outcome.log
        return outcome

    return made


def named_project(folder, name, **options):
    scripted_project(folder, name=name, **options)
    with (folder / "pyproject.toml").open("a") as file:
        file.write(f'[project]\nname = "{name}"\nversion = "1.0"\n')
    return folder


def test_the_printed_command_installs_a_project_s_dependencies(make, server, host_venv, tmp_path, monkeypatch):
    server.add_wheel("app", "1.0", depends=["library"])
    server.add_wheel("library", "2.0")
    write(tmp_path, {"pyproject.toml": '[project]\nname = "mine"\noptional-dependencies.web = ["app"]'})
    said = make("pyproject.toml", "--extra", "web", "--out", "my wheels").stdout
    assert "2 packages: 2 published" in said
    monkeypatch.chdir(tmp_path)
    run_in_shell(host_venv, said.splitlines()[-1])
    assert run(host_venv, "-c", "import app, library; print(library.version)") == "2.0"


@pytest.mark.long
def test_an_early_error_is_json_too_and_changes_nothing(make, tmp_path):
    write(tmp_path, {"requirements.txt": "app\n"})
    for options, code in ((["--out", "."], "bad-out-folder"), (["--python", "3.9"], "repeated-flag")):
        printed = json.loads(make("requirements.txt", "--json", *options, code=2).stdout)
        assert (printed["packages"], printed["error"]["code"]) == ([], code)
    assert (tmp_path / "requirements.txt").read_text() == "app\n"


@pytest.mark.long
def test_git_urls_and_local_paths_are_built_once(make, server, host_venv, tmp_path):
    commit(scripted_project(tmp_path / "from-git", name="fromgit"))
    url = server.add_repository(tmp_path / "from-git", "fromgit.git")
    project = named_project(tmp_path / "project", "mine", depends=["library"])
    server.add_wheel("library", "1.0")
    make_wheel(tmp_path / "dist", "single", "1.0")
    make_wheel(tmp_path / "links", "linked", "3.0")
    make_sdist(scripted_project(tmp_path / "packed", name="packed"), tmp_path / "links", "packed")
    lines = ["-e .", f"git+{url}@main", "../dist/single-1.0-py3-none-any.whl", "-f ../links", "linked", "packed"]
    write(project, {"requirements.txt": "\n".join(lines)})
    arguments = ["project/requirements.txt", "--out", "project/wheelhouse"]
    assert "6 packages: 3 built, 3 published" in make(*arguments).stdout
    assert "6 packages: 3 reused, 3 published" in make(*arguments).stdout
    pip(host_venv, "install", "--no-index", "-r", project / "wheelhouse/pylock.toml")
    run(host_venv, "-c", "import mine, fromgit, single, linked, packed, library")


@pytest.mark.long
def test_a_lock_is_followed_and_packed(make, server, host_venv, tmp_path):
    server.add_wheel("library", "1.0")
    write(tmp_path, {"requirements.txt": "library\n"})
    make("requirements.txt")
    shutil.rmtree(server.folder / "simple")
    server.add_wheel("library", "2.0")
    make("wheelhouse/pylock.toml", "--out", "set.zip")
    shutil.unpack_archive(tmp_path / "set.zip", tmp_path)
    pip(host_venv, "install", "--no-index", "-r", tmp_path / "set/pylock.toml")
    assert run(host_venv, "-c", "import library; print(library.version)") == "1.0"
    assert "is for" in make("wheelhouse/pylock.toml", "--platform", "win_amd64", "--out", "other", code=2).log


@pytest.mark.long
def test_a_failure_is_diagnosed_and_a_conflict_leaves_the_folder_alone(make, server, tmp_path):
    server.add_wheel("library", "1.0")
    make_sdist(scripted_project(tmp_path / "s", "import absent", name="bad"), server.folder / "simple/bad", "bad")
    write(tmp_path, {"good.txt": "library", "conflict.txt": "library>1", "bad.txt": "library\nbad"})
    make("good.txt")
    assert "wheelhouse is left as it was" in make("conflict.txt", code=1).log
    assert (tmp_path / "wheelhouse/pylock.toml").exists()
    said = make("bad.txt", code=1).stdout
    assert all(each in said for each in ("1 published, 1 failed", "failed bad 1.0", ": absent"))
    assert not (tmp_path / "wheelhouse/pylock.toml").exists()


@pytest.mark.long
def test_a_set_for_windows_follows_its_markers(wheelyard, server, tmp_path):
    server.add_wheel("app", "1.0", depends=["console; sys_platform == 'win32'", "daemon; os_name == 'posix'"])
    for tag in ("cp312-cp312-win_amd64", "cp312-cp312-manylinux_2_28_x86_64"):
        server.add_wheel("console", "1.0", tag=tag)
    write(tmp_path, {"requirements.txt": "app\n"})
    made = wheelyard.run("wheelhouse", "requirements.txt", "--platform", "win_amd64", python_index=server.index)
    assert made.code == 0, made.log
    wheels = sorted(path.name for path in (tmp_path / "wheelhouse").glob("*.whl"))
    assert wheels == ["app-1.0-py3-none-any.whl", "console-1.0-cp312-cp312-win_amd64.whl"]
