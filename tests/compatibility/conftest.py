import subprocess

import pytest

from compatibility.recordings import recorded_releases
from support.commands import ROOT, run


@pytest.fixture(scope="module", params=recorded_releases(), ids=lambda folder: folder.name)
def release(request):
    """The folder of one recorded release."""
    return request.param


@pytest.fixture
def released_source(release, tmp_path):
    if subprocess.run(["git", "-C", ROOT, "cat-file", "-e", release.name], capture_output=True).returncode:
        pytest.skip(f"the release's commit {release.name} is not in this checkout's git history")
    (source := tmp_path / "released").mkdir()
    run("git", "-C", ROOT, "archive", "--output", tmp_path / "released.tar", release.name)
    run("tar", "-xf", tmp_path / "released.tar", "-C", source)
    return source
