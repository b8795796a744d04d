import os

import pytest

from support.projects import commit, git, write
from wheelyard.workers.requirements.answer_inputs import ReadWatch

FILES = {"setup.py": "setup", "deps/list.txt": "numpy", "module.c": "int a;"}


def inputs_after(tree, hook):
    watch = ReadWatch(tree)
    unread = (tree / "setup.py").stat().st_atime_ns
    (tree / "setup.py").read_text()
    if (tree / "setup.py").stat().st_atime_ns == unread:
        pytest.skip("This file system keeps no access times")
    hook(tree)
    return watch.inputs_of(["numpy"])


def aged(folder):
    for path in write(folder, FILES).rglob("*"):
        os.utime(path, (1000, 1000))
    return folder


def read_and_reset_times(tree):
    """As `touch -d @$SOURCE_DATE_EPOCH` does, since that is every source file's time."""
    (tree / "deps/list.txt").read_text()
    os.utime(tree / "deps/list.txt", (1000, 1000))


@pytest.mark.parametrize(
    "hook",
    [
        lambda tree: (tree / "deps/list.txt").read_text(),
        lambda tree: (tree / "deps/list.txt").write_text((tree / "deps/list.txt").read_text() + " more"),
        lambda tree: (tree / "deps").rename(tree / "moved"),
        read_and_reset_times,
    ],
    ids=["reads", "rewrites", "moves", "resets times"],
)
@pytest.mark.parametrize(
    ("change", "holds"),
    [
        (lambda tree: None, True),
        (lambda tree: write(tree, {"module.c": "int b;"}), True),
        (lambda tree: write(tree, {"deps/list.txt": "scipy"}), False),
        (lambda tree: write(tree, {"module.pyx": ""}), False),
        (lambda tree: (tree / "module.c").unlink(), False),
        (lambda tree: (tree / "module.c").chmod(0o755), False),
        (lambda tree: (tree / os.fsdecode(b"\xff")).mkdir(), False),
    ],
    ids=["same", "unread file", "read file", "added", "deleted", "executable", "odd folder"],
)
def test_an_answer_holds_until_the_listing_or_a_file_that_was_read_changes(tmp_path, hook, change, holds):
    inputs = inputs_after(aged(tmp_path / "first"), hook)
    change(later := aged(tmp_path / "later"))
    assert inputs.holds_for(later) is holds


def test_an_answer_ends_when_an_empty_file_gets_content(tmp_path):
    def read_unless_empty(tree):
        return (tree / "extra.txt").stat().st_size and (tree / "extra.txt").read_text()

    (aged(tmp_path) / "extra.txt").touch()
    inputs = inputs_after(tmp_path, read_unless_empty)
    assert inputs.holds_for(tmp_path)
    assert not inputs.holds_for(write(tmp_path, {"extra.txt": "scipy"}))


def test_an_answer_is_kept_in_a_repository_unless_git_was_called(tmp_path):
    commit(tree := aged(tmp_path))
    os.utime(tree / ".git/HEAD", (1000, 1000))
    inputs = inputs_after(tree, lambda _: None)
    commit(write(tree, {"module.c": "int b;"}))
    assert inputs.holds_for(tree)
    assert inputs_after(tree, lambda _: git(tree, "rev-parse", "HEAD")) is None


def test_nothing_is_kept_if_reads_leave_no_trace(tmp_path):
    watch = ReadWatch(tree := aged(tmp_path))
    (tree / "module.c").touch()
    os.utime(tree / "setup.py", (1000, 1000))
    assert watch.inputs_of([]) is None
