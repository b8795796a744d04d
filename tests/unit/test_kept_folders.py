import os
import shutil

import pytest

from support.damage import DAMAGES
from wheelyard.core import kept_folders
from wheelyard.core.damage import DamagedError, require_no_damage, watching_for_damage
from wheelyard.core.progress import Progress
from wheelyard.images.repodata_checks import checked_repodata

CHANGES = DAMAGES | {
    "added": lambda path: path.with_name("stray").touch(),
    "not executable": lambda path: path.chmod(0o644),
}


def make(folder):
    (folder / "bin").mkdir(parents=True)
    (folder / "bin/tool").write_text("content")
    (folder / "bin/tool").chmod(0o755)
    (folder / "link").symlink_to("bin/tool")


def use(folder):
    """Use the folder as one task would, and return what was reported."""
    with watching_for_damage((reported := []).append):
        kept_folders.kept_folder(folder, "the tool", make, 1000, Progress(print))
    assert (folder / "link").read_text() == "content"
    return reported


@pytest.mark.parametrize("change", CHANGES)
def test_a_damaged_folder_is_named_and_made_again(tmp_path, change):
    use(folder := tmp_path / "kept")
    CHANGES[change](folder / "bin/tool")
    [message] = use(folder)
    assert "the tool was damaged" in message
    assert use(folder) == []


def test_only_a_changed_folder_is_hashed_and_a_copied_one_is_kept(tmp_path, monkeypatch):
    use(tmp_path / "cache/kept")
    shutil.copytree(tmp_path / "cache", tmp_path / "copy", symlinks=True)
    assert use(tmp_path / "copy/kept") == []
    monkeypatch.delattr(kept_folders, "sha256_of")
    assert use(tmp_path / "cache/kept") == use(tmp_path / "copy/kept") == []


@pytest.mark.parametrize("is_cut", [False, True])
def test_a_folder_of_an_earlier_release_is_judged_by_its_times(tmp_path, is_cut):
    use(folder := tmp_path / "kept")
    (tmp_path / "kept.checked").unlink()
    if is_cut:
        os.truncate(folder / "bin/tool", 1)
    assert len(use(folder)) == is_cut


def test_a_folder_that_lost_its_record_is_not_taken_for_one_of_an_earlier_release(tmp_path):
    use(tmp_path / "other")
    use(folder := tmp_path / "kept")
    (tmp_path / "kept.checked").unlink()
    DAMAGES["disguised"](folder / "bin/tool")
    assert len(use(folder)) == 1


def test_a_task_notices_that_another_has_replaced_its_folder(tmp_path):
    with watching_for_damage(print):
        folder = kept_folders.kept_folder(tmp_path / "kept", "the tool", make, 1000, Progress(print))
        require_no_damage()
        DAMAGES["disguised"](folder / "bin/tool")
        use(folder)
        with pytest.raises(DamagedError, match=str(folder)):
            require_no_damage()


def test_a_channel_index_that_changed_between_solves_is_removed(tmp_path):
    with checked_repodata(folder := tmp_path / "repodata"):
        for name in ("sound.json", "damaged.json"):
            (folder / name).write_text("{}")
    DAMAGES["cut"](folder / "damaged.json")
    with checked_repodata(folder):
        assert [path.name for path in folder.iterdir()] == ["sound.json"]


def test_a_folder_that_was_only_glanced_at_is_checked_before_anyone_is_blamed(tmp_path):
    use(folder := tmp_path / "kept")
    (folder / "bin/tool").unlink()
    with watching_for_damage((reported := []).append):
        kept_folders.kept_folder(folder, "the tool", make, 1000, Progress(print), glance=True)
        assert reported == []
        with pytest.raises(DamagedError):
            require_no_damage()
    assert len(reported) == 1
    assert use(folder) == []
