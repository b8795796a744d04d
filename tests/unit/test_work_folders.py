"""Work folders go, whatever a build made of them and however its process ended."""

import os
import subprocess
import sys
import threading

import pytest

from support.commands import wait_for
from support.nesting import nest
from wheelyard.core.files import disk_use, remove_tree, walk_folders
from wheelyard.core.settings import Settings
from wheelyard.workers.runtime import work_folders
from wheelyard.workers.runtime.resources import WorkerResources
from wheelyard.workers.runtime.work_folders import remove_each, remove_killed_commands, work_folder


@pytest.mark.parametrize("name", ["d", "a-longer-name"])
def test_a_very_deep_folder_is_walked_measured_and_removed(tmp_path, name):
    (outside := tmp_path / "outside").mkdir(mode=0o500)
    with work_folder(tmp_path, "command-1") as folder:
        nest(folder, 1200, name)
        (folder / "link").symlink_to(outside)
        assert sum(1 for _ in walk_folders(folder)) > (1200 if name == "d" else 200)
        assert disk_use(folder) >= 1 << 20
        (folder / name).chmod(0)
    assert list((tmp_path / "work").iterdir()) == []
    assert outside.stat().st_mode & 0o777 == 0o500


def test_a_worker_waits_for_the_removal_only_after_a_failure(tmp_path, monkeypatch):
    with pytest.raises(KeyError), work_folder(tmp_path, "build-1-1") as failed:
        raise KeyError
    assert not failed.exists()

    may_remove = threading.Event()
    monkeypatch.setattr(work_folders, "remove_tree", lambda folder: may_remove.wait(10) and remove_tree(folder))
    with work_folder(tmp_path, "build-1-2") as succeeded:
        pass
    assert succeeded.exists()
    may_remove.set()
    wait_for(lambda: not succeeded.exists())


def test_folders_are_walked_in_the_order_of_os_walk(tmp_path):
    for path in ("a/b/c", "a/d", "e/f", "g"):
        (tmp_path / path).mkdir(parents=True)
    (tmp_path / "link").symlink_to("a")
    assert list(walk_folders(tmp_path)) == list(os.walk(tmp_path))


def test_one_folder_that_cannot_be_removed_stops_no_other(tmp_path, monkeypatch, caplog):
    def remove(folder):
        remove_tree(folder / "busy" if folder.name == "file" else folder)

    monkeypatch.setattr(work_folders, "remove_tree", remove)
    (tmp_path / "file").touch()
    (tmp_path / "later").mkdir()
    remove_each([tmp_path / "file", tmp_path / "later"])
    assert "could not be removed" in caplog.text
    assert not (tmp_path / "later").exists()


@pytest.mark.slow
def test_only_the_folder_of_a_dead_command_is_removed(tmp_path):
    script = (
        "import os, pathlib, sys; from wheelyard.workers.runtime.work_folders import work_folder\n"
        "with work_folder(pathlib.Path(sys.argv[1]), 'command-7'): os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    with work_folder(tmp_path, "command-8") as running:
        assert len(list((tmp_path / "work").iterdir())) == 2
        remove_killed_commands(WorkerResources(Settings(data=tmp_path, sandbox="bubblewrap")))
        assert list((tmp_path / "work").iterdir()) == [running]
