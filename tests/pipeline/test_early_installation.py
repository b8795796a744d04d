"""The test's sandbox installs a wheel while it is stored, and the test is still of the wheel that is published."""

import hashlib

import pytest

from support.projects import make_wheel, write
from wheelyard.workers.runtime.build_cache import BuildCache


@pytest.fixture
def tested(pipeline):
    """For each test of a project's second build: whether it could install early, and the hashes of its wheels."""
    pipeline.run()
    write(pipeline.project, {"edited.py": ""})
    pipeline.sandbox.content = lambda ran: "edited = True"
    tested = []

    def note(ran):
        hashes = [hashlib.sha256(wheel.read_bytes()).hexdigest() for wheel in ran.folder("/wheels").iterdir()]
        tested.append(((ran.folder("/gate") / "prepare").exists(), hashes))

    pipeline.sandbox._test = note
    return tested


def published(pipeline):
    return [wheel.sha256 for wheel in pipeline.host.deliveries[-1].wheels]


def test_a_waiting_sandbox_gets_the_wheel_before_its_test_begins(pipeline, tested):
    assert pipeline.run().error is None
    assert tested == [(True, published(pipeline))]


def test_if_another_build_stored_other_bytes_first_those_are_tested(pipeline, tested, monkeypatch, tmp_path):
    (tmp_path / "rival").mkdir()
    rival, keep = (
        make_wheel(tmp_path / "rival", "demo", "1.0", tag=pipeline.sandbox.tag, code="rival = True"),
        BuildCache.keep,
    )

    def keep_second(cache, lock, files, *others):
        keep(cache, lock, [rival], *others)
        return keep(cache, lock, files, *others)

    monkeypatch.setattr(BuildCache, "keep", keep_second)
    assert pipeline.run().error is None
    assert published(pipeline) == [hashlib.sha256(rival.read_bytes()).hexdigest()]
    assert tested == [(False, published(pipeline))]


def test_only_the_repair_of_a_build_with_a_cache_gets_the_kept_streams(pipeline):
    pipeline.run()
    pipeline.run(reuse=False)
    with_mount = [ran for ran in pipeline.sandbox.jobs if any(each.target == "/deflated" for each in ran.job.mounts)]
    cached, uncached = pipeline.sandbox.ran("repair")
    assert with_mount == [cached]
    assert cached.folder("/deflated").parent == pipeline.sandbox.ran("build")[0].folder("/cache").parent
    assert uncached.arguments["kept_streams"] is None
