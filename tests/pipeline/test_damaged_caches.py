"""What a build finds damaged is named and made again, and the project is never blamed for it."""

from pathlib import Path

import pytest

from support.damage import DAMAGES
from support.projects import commit, git, scripted_project, write
from support.scripted import Ending
from wheelyard.core.errors import BuildFailedError
from wheelyard.core.files import sha256_of
from wheelyard.workers.runtime.paths import ENVIRONMENT
from wheelyard.workers.sources.choice import FirstSeen


def delivered(pipeline):
    [wheel] = pipeline.host.deliveries[-1].wheels
    return wheel, pipeline.resources.artifacts.own_path(wheel.sha256)


def damage_named(result):
    assert result.error is None
    return " ".join(each["message"] for each in result.facts.get("findings", []) if each["code"] == "store-damaged")


@pytest.mark.slow
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_wheel_is_built_again(pipeline, damage):
    pipeline.run()
    wheel, path = delivered(pipeline)
    DAMAGES[damage](path)
    result = pipeline.run()
    assert wheel.filename in damage_named(result)
    assert not result.facts.get("reused")
    wheel, path = delivered(pipeline)
    assert sha256_of(path) == wheel.sha256
    assert pipeline.run().facts["reused"]


def test_a_wheel_that_is_damaged_during_its_test_is_built_again(pipeline):
    def damage_and_fail(ran):
        del pipeline.sandbox._test
        for path in pipeline.resources.settings.data.glob("artifacts/*/*"):
            DAMAGES["disguised"](path)
        raise BuildFailedError("test-failed", "The wheel does not install.", "See the log.")

    pipeline.sandbox._test = damage_and_fail
    assert "was damaged" in damage_named(pipeline.run())
    assert len(pipeline.sandbox.ran("build")) == 2
    assert [delivery.rejection for delivery in pipeline.host.deliveries] == [None]


def test_a_failure_is_the_projects_when_nothing_is_damaged(pipeline):
    pipeline.sandbox.endings["build"] = [Ending(1)]
    assert pipeline.run().error.code == "build-failed"
    assert len(pipeline.sandbox.ran("build")) == 1


@pytest.fixture
def furnished(pipeline, server):
    """A pipeline that has built a git repository with a requirement, and so has kept one thing of each kind."""
    server.add_wheel("tool", "1.0")
    scripted_project(pipeline.project, requires=["tool"])
    commit(pipeline.project)
    pipeline.sandbox._environment = lambda ran: (ran.folder(ENVIRONMENT) / "tool.py").write_text("content")
    pipeline.sandbox.content = lambda ran: repr((ran.folder(ENVIRONMENT) / "tool.py").read_text())
    pipeline.sandbox.tag = "cp310-abi3-manylinux_2_28_x86_64"
    assert pipeline.run().error is None
    return pipeline


def kept_files(folder):
    found = (path for root in ("data", "cache") for path in sorted((folder / root).rglob("*")))
    return [path for path in found if path.is_file() and path.stat().st_size and ".staged" not in str(path)]


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["cut", "disguised", "deleted"])
def test_the_wheel_is_the_same_after_damage_to_every_kept_file(furnished, tmp_path, damage):
    wheel, path = delivered(furnished)
    for file in kept_files(tmp_path):
        DAMAGES[damage](file)
    assert damage_named(furnished.run())
    assert (delivered(furnished)[0], sha256_of(path)) == (wheel, wheel.sha256)
    assert not damage_named(furnished.run())


@pytest.mark.long
@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("reuse", [True, False])
def test_the_wheel_is_the_same_after_damage_to_any_one_kept_file(furnished, tmp_path, damage, reuse):
    wheel, path = delivered(furnished)
    for file in filter(Path.exists, kept_files(tmp_path)):
        DAMAGES[damage](file)
        assert furnished.run(reuse=reuse).error is None, file
        assert (delivered(furnished)[0], sha256_of(path)) == (wheel, wheel.sha256), file


@pytest.mark.slow
@pytest.mark.parametrize("fails", [False, True])
def test_a_build_starts_again_if_its_environment_is_damaged_under_it(furnished, fails):
    wheel, run_job = delivered(furnished)[0], furnished.sandbox.run

    def damage_once(job, output, progress):
        if "wheelyard.workers.inside.build" in job.command:
            furnished.sandbox.run = run_job
            [module] = furnished.resources.settings.cache.glob("environments/*/tool.py")
            DAMAGES["disguised"](module)
        return run_job(job, output, progress)

    furnished.sandbox.run, furnished.sandbox.endings["build"] = damage_once, [Ending(1)] * fails
    assert "the build environment was damaged" in damage_named(furnished.run(reuse=False))
    assert delivered(furnished)[0] == wheel


@pytest.mark.slow
@pytest.mark.parametrize(("count", "kept_as"), [(1, "objects/??/*"), (100, "objects/pack/*.pack")])
def test_a_mirror_is_fetched_again_for_damage_and_not_for_a_flawed_commit(pipeline, tmp_path, count, kept_as):
    head = commit(write(pipeline.project, {f"file-{number}": str(number) for number in range(count)}))
    flawed = git(pipeline.project, "cat-file", "commit", head).replace(" +0000", " +051800")
    write(tmp_path, {"flawed": flawed})
    head = git(pipeline.project, "hash-object", "--literally", "-w", "-t", "commit", tmp_path / "flawed").strip()
    git(pipeline.project, "update-ref", "HEAD", head)
    pipeline.run()
    assert pipeline.run(ref="refs/pull/1/head").error.code == "unknown-ref"  # a failed fetch has the mirror checked
    assert not damage_named(pipeline.run())
    blob = git(pipeline.project, "rev-parse", "HEAD:file-0").strip()
    files = list(tmp_path.glob(f"cache/git/*/{kept_as}"))
    DAMAGES["disguised"](next(path for path in files if count > 1 or path.name == blob[2:]))
    assert "The mirror of" in damage_named(pipeline.run())


@pytest.mark.slow
@pytest.mark.parametrize("kept_as", ["data/artifacts/*/*", "cache/git/*/objects/??/*"])
def test_a_command_fetches_its_source_again_if_the_copy_is_damaged_under_it(pipeline, tmp_path, kept_as):
    commit(pipeline.project)
    write(pipeline.project, {"uncommitted.txt": "text"})
    run_job = pipeline.sandbox.run

    def damage_once(job, output, progress):
        if "wheelyard.workers.inside.build" in job.command:
            pipeline.sandbox.run = run_job
            list(map(DAMAGES["disguised"], tmp_path.glob(kept_as)))
        return run_job(job, output, progress)

    pipeline.sandbox.run = damage_once
    assert "was damaged" in damage_named(pipeline.run(as_it_stands=True, source_choice=FirstSeen()))
    assert pipeline.lock_file.inputs.source.snapshot
