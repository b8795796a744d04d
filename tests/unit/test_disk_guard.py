"""Which of the tasks on one disk has to stop."""

import time

import pytest

from support.disks import fill, small_disk_at
from wheelyard.core.files import remove_tree
from wheelyard.core.settings import Settings
from wheelyard.workers.runtime import work_folders
from wheelyard.workers.runtime.disk import CrowdedOutError, DiskGuard

MIB = 1 << 20


@pytest.fixture
def data(tmp_path):
    with small_disk_at(tmp_path / "data", "size=40m,nr_inodes=200") as folder:
        yield folder


@pytest.fixture
def start(data):
    def start(name, **settings):
        (folder := data / "work" / name).mkdir(parents=True)
        return DiskGuard(Settings(data=data, cache=data, disk_reserve=8 * MIB, **settings), folder), folder / "file"

    return start


def test_a_task_stops_at_the_limit_that_was_set(start):
    guard, file = start("task", disk_limit="4MiB")
    file.write_bytes(bytes(3 * MIB))
    assert guard.trouble() is None
    file.write_bytes(bytes(5 * MIB))
    assert "take 5 MiB, which is past its disk limit of 4 MiB (WHEELYARD_DISK_LIMIT)" in guard.trouble().message


def test_space_that_another_task_frees_hides_nothing(start, data):
    (data / "other").write_bytes(bytes(10 * MIB))
    guard, file = start("task", disk_limit="4MiB")
    (data / "other").rename(file)
    assert guard.trouble(exact=True).code == "disk-limit"


def test_a_sparse_file_counts_for_what_it_takes(start):
    guard, file = start("task", disk_limit="4MiB")
    with file.open("wb") as sparse:
        sparse.truncate(1 << 30)
    assert guard.trouble(exact=True) is None


def test_by_default_a_task_stops_before_the_reserve_and_its_neighbour_goes_on(start):
    (greedy, file), (modest, _) = start("greedy"), start("modest")
    file.write_bytes(bytes(29 * MIB))
    assert greedy.trouble().code == "disk-limit"
    assert modest.trouble() is None


def test_the_files_of_the_last_build_do_not_count_while_they_are_being_removed(start, data, monkeypatch):
    monkeypatch.setattr(work_folders, "remove_tree", lambda folder: time.sleep(0.3) or remove_tree(folder))
    with work_folders.work_folder(data, "build-1-1") as finished:
        (finished / "file").write_bytes(bytes(25 * MIB))
    guard, file = start("task")
    file.write_bytes(bytes(10 * MIB))
    assert guard.trouble() is None


def test_space_that_is_freed_later_raises_the_default_limit(start, data):
    (data / "old").write_bytes(bytes(25 * MIB))
    guard, file = start("task")
    (data / "old").unlink()
    guard.trouble()
    file.write_bytes(bytes(20 * MIB))
    assert guard.trouble() is None


def test_of_two_tasks_that_do_not_fit_together_the_larger_gives_way(start):
    (larger, one), (smaller, other) = start("larger"), start("smaller")
    one.write_bytes(bytes(18 * MIB))
    other.write_bytes(bytes(16 * MIB))
    assert smaller.trouble() is None
    assert larger.trouble().code == "disk-full"
    assert not isinstance(larger.trouble(), CrowdedOutError)


def test_a_neighbour_learns_that_the_disk_was_full_for_a_moment(start):
    (greedy, file), (modest, _) = start("greedy"), start("modest")
    fill(file)
    assert greedy.trouble().code == "disk-limit"
    file.unlink()
    assert isinstance(modest.trouble(), CrowdedOutError)
    assert start("later")[0].trouble() is None


def test_a_task_that_starts_on_a_full_disk_is_not_to_blame(start, data):
    (data / "other").write_bytes(bytes(35 * MIB))
    assert isinstance(start("task")[0].trouble(), CrowdedOutError)


def test_a_disk_with_no_inodes_is_full(start):
    guard, file = start("task")
    for number in range(190):
        file.with_name(str(number)).touch()
    assert "inodes" in guard.trouble().message
