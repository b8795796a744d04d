"""A remembered listing notices every change that a new one would."""

import os
import shutil
import time

import pytest

from support.damage import DAMAGES
from support.projects import write
from wheelyard.core import damage
from wheelyard.core.damage import tree_fingerprint, wait_until_settled
from wheelyard.core.usage import use


def swap_for_a_link(path):
    path.parent.rename(aside := path.parents[3] / "aside")
    path.parent.symlink_to(aside)


CHANGES = DAMAGES | {
    "added": lambda path: path.with_name("stray").touch(),
    "added at the top": lambda path: (path.parents[2] / "stray").touch(),
    "added to an empty folder": lambda path: (path.parents[2] / "empty/stray").touch(),
    "renamed": lambda path: path.rename(path.with_name("other")),
    "mode": lambda path: path.chmod(0o755),
    "folder removed": lambda path: shutil.rmtree(path.parent),
    "folder linked": swap_for_a_link,
}


@pytest.fixture
def tree(tmp_path):
    tree = write(tmp_path / "tree", {"top": "content", "lib/deep/file": "content", os.fsdecode(b"lib/\xff"): ""})
    (tree / "empty").mkdir()
    wait_until_settled(time.time_ns())
    return tree


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_seen_after_the_tree_was_remembered(tree, monkeypatch, change):
    monkeypatch.setattr(damage, "_SETTLED_NS", 0)
    before = tree_fingerprint(tree)
    with monkeypatch.context() as patched:
        patched.setattr(damage, "statuses_below", None)
        assert use(tree)
        assert tree_fingerprint(tree) == before
    CHANGES[change](tree / "lib/deep/file")
    assert tree_fingerprint(tree) != before


def test_a_tree_that_was_just_written_is_not_remembered(tree, monkeypatch):
    monkeypatch.setattr(damage, "_SETTLED_NS", 3600 * 10**9)
    before = tree_fingerprint(tree)
    monkeypatch.setattr(damage, "statuses_below", lambda root: [])
    assert tree_fingerprint(tree) != before
