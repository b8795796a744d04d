"""Builds that make an sdist, and their wheels from it."""

import json
import tarfile
from dataclasses import replace

import pytest

from support.projects import commit, git, make_sdist, make_wheel, write
from support.scripted import Ending
from wheelyard.cli import one_shot
from wheelyard.cli.build import request_for
from wheelyard.core.errors import InputError
from wheelyard.core.files import sha256_of
from wheelyard.core.grids import Axes, GridRequest
from wheelyard.recipes.reading import parse_recipe
from wheelyard.workers.lock import format1
from wheelyard.workers.lock.reading import read_lock
from wheelyard.workers.lock.validation import Permissions, validate_lock

pytestmark = pytest.mark.slow


@pytest.fixture
def command(pipeline, tmp_path, monkeypatch):
    monkeypatch.setattr(one_shot, "WorkerResources", lambda _: pipeline.resources)
    monkeypatch.setattr(one_shot, "stop_on_signals", lambda _: None)

    def build(source=pipeline.project, out=tmp_path / "out", python=("3.12",), **options):
        wanted = GridRequest(Axes.parse(python=list(python)))
        request = replace(request_for(str(source), None, wanted, None, None), sdist=True, **options)
        return one_shot.OneShot(pipeline.resources.settings, out).build_all(request, wanted)

    return build


def sdist_of(pipeline):
    return pipeline.host.deliveries[-1].sdist


def test_the_wheels_are_built_from_the_sdist_alone(pipeline):
    commit(write(pipeline.project, {"notes.txt": "", "kept.c": ""}))
    pipeline.sandbox.sdist_files = lambda _: {"notes.txt": None}
    pipeline.sandbox.content = lambda ran: repr(seen.extend(path.name for path in ran.folder("/project").iterdir()))
    seen = []
    assert pipeline.run(sdist=True).error is None
    assert sorted(seen) == ["PKG-INFO", "backend.py", "kept.c", "pyproject.toml"]
    assert pipeline.lock_file.inputs.sdist.file == sdist_of(pipeline)


def test_a_build_without_an_sdist_has_none_in_its_lock(pipeline):
    pipeline.run()
    assert "sdist" not in json.loads(pipeline.host.deliveries[-1].lock_file)["inputs"]
    assert (sdist_of(pipeline), pipeline.sandbox.ran("sdist")) == (None, [])


def test_what_the_backend_needs_for_an_sdist_is_pinned_for_that_alone(pipeline, server):
    server.add_wheel("packer", "2.0")
    pipeline.sandbox.asks_for_sdist = ["packer"]
    assert pipeline.run(sdist=True).error is None
    lock = pipeline.lock_file.inputs
    assert ([pin.name for pin in lock.sdist.made_by.requirements], lock.requirements) == (["packer"], ())


def test_every_python_gets_the_first_sdist_and_a_fresh_build_makes_another(pipeline, command, tmp_path):
    pipeline.sandbox.sdist_files = lambda _: {"count": str(len(pipeline.sandbox.ran("sdist")))}
    pipeline.sandbox.binary = None
    first, second = command(python=("3.12", "3.10"))
    assert (first.sdist.sha256, len(pipeline.sandbox.ran("sdist"))) == (second.sdist.sha256, 1)
    assert sha256_of(tmp_path / "out" / first.sdist.filename) == first.sdist.sha256
    assert [wheel.filename[-4:] for wheel in first.wheels] == [".whl"]
    fresh = {build.sdist.sha256 for build in command(python=("3.12", "3.10"), reuse=False)}
    assert len(fresh - {first.sdist.sha256}) == len(fresh) == 1


def test_builds_that_patch_the_source_in_different_ways_cannot_share_a_request(pipeline, command):
    pipeline.sandbox.sdist_files = lambda _: {"count": str(len(pipeline.sandbox.ran("sdist")))}
    pipeline.sandbox.binary = None
    recipe = parse_recipe('[[overrides]]\npython = "3.10"\npatches = ["""\n--- a/x\n+++ b/x\n"""]\n')
    first, second = command(python=("3.12", "3.10"), recipe=recipe)
    assert (first.status, second.error.code) == ("succeeded", "sdist-differs")


def test_an_sdist_in_the_source_folder_is_not_part_of_the_next_build(pipeline, command):
    [first], [second] = (command(out=pipeline.project / "wheelhouse") for _ in range(2))
    assert (second.reused, second.sdist.sha256) == (True, first.sdist.sha256)


def test_a_damaged_sdist_is_made_again(pipeline):
    pipeline.run(sdist=True)
    first = sdist_of(pipeline)
    (stored := pipeline.resources.artifacts.path(first.sha256)).chmod(0o644)
    stored.write_bytes(b"other")
    assert (pipeline.run(sdist=True).error, sdist_of(pipeline)) == (None, first)
    assert sha256_of(pipeline.resources.artifacts.path(first.sha256)) == first.sha256


def test_only_a_release_keeps_its_version(pipeline):
    with (pipeline.project / "pyproject.toml").open("a") as file:
        file.write('[project]\nname = "demo"\nversion = "1.0"\n')
    commit(pipeline.project)
    git(pipeline.project, "tag", "v1.0")
    names = []
    for ref in ("v1.0", "main", "main"):
        assert pipeline.run(ref=ref, sdist=True).error is None
        names.append(sdist_of(pipeline).filename)
        commit(write(pipeline.project, {"count": str(len(names))}))
    assert (names[0], len(set(names))) == ("demo-1.0.tar.gz", 3)
    assert all(name.startswith("demo-1.0+1714564800.h") for name in names[1:])
    with tarfile.open(pipeline.resources.artifacts.path(sdist_of(pipeline).sha256)) as archive:
        top = names[-1].removesuffix(".tar.gz")
        assert (
            f'version = "{top.removeprefix("demo-")}"' in archive.extractfile(f"{top}/pyproject.toml").read().decode()
        )


def test_a_source_that_is_an_sdist_is_taken_as_it_is(pipeline, command, tmp_path):
    write(pipeline.project, {"PKG-INFO": "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n"})
    given = make_sdist(pipeline.project, tmp_path / "given")
    [build] = command(given)
    assert (build.sdist.filename, build.sdist.sha256) == (given.name, sha256_of(given))
    assert not pipeline.sandbox.ran("sdist")


@pytest.mark.parametrize(("recipe", "named"), [('command = "true"', "`command`"), ("[cmake]", "[cmake]")])
def test_a_recipe_with_no_backend_is_refused_before_anything_runs(pipeline, server, recipe, named):
    for name in ("pip", "setuptools", "wheel"):
        server.add_wheel(name, "99.0")
    write(pipeline.project, {"wheelyard.toml": recipe, "CMakeLists.txt": ""})
    result = pipeline.run(sdist=True, dry_run=True)
    assert (result.error.code, pipeline.sandbox.jobs) == ("cannot-make-sdist", [])
    assert named in result.error.message


@pytest.mark.parametrize(
    ("forgotten", "cause"), [({"zlib.h": None}, "missing-from-sdist"), ({"notes.txt": None}, "missing-header")]
)
def test_a_missing_header_is_blamed_on_the_sdist_only_if_that_forgot_it(pipeline, forgotten, cause):
    write(pipeline.project, {"wheelyard.toml": "auto-fix = false", "notes.txt": "", **dict.fromkeys(forgotten, "")})
    pipeline.sandbox.sdist_files = lambda _: forgotten
    pipeline.sandbox.endings["build"] = [Ending(output="a.c:1:10: fatal error: zlib.h: No such file or directory")]
    assert pipeline.run(sdist=True).facts["diagnosis"].cause == cause


def test_no_package_is_added_for_a_header_that_the_sdist_forgot(pipeline):
    write(pipeline.project, {"vendor/lz4.h": ""})
    pipeline.sandbox.sdist_files = lambda _: {"vendor": None}
    pipeline.sandbox.endings["build"] = [Ending(output="a.c:1:10: fatal error: lz4.h: No such file or directory")]
    result = pipeline.run(sdist=True)
    assert (result.facts["diagnosis"].subject, result.added, pipeline.host.deliveries) == ("vendor/lz4.h", [], [])


def test_a_wheel_of_another_version_than_its_sdist_is_rejected(pipeline):
    pipeline.sandbox._build = lambda ran: make_wheel(ran.folder("/out"), "demo", "0.0.0")
    pipeline.sandbox.binary = None
    assert pipeline.run(sdist=True).findings["sdist-version"] == "error"
    assert pipeline.host.deliveries[-1].rejection


def test_verifying_names_the_file_of_the_sdist_that_differs(pipeline):
    assert pipeline.run(sdist=True, verify=True).facts["verdict"] == "reproducible"
    pipeline.sandbox.sdist_files = lambda _: {"stamp.txt": f"run {len(pipeline.sandbox.ran('sdist'))}\n"}
    facts = pipeline.run(sdist=True, verify=True, reuse=False).facts
    assert (facts["verdict"], [each.path for each in facts["differences"]]) == (
        "differs",
        ["demo-1.0.tar.gz/stamp.txt"],
    )


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda sdist: sdist["file"].update(filename="../demo-1.0.tar.gz"), "not an sdist's file name"),
        (lambda sdist: sdist["made_by"]["recipe"].update(network=True), "with the network"),
        (lambda sdist: sdist["made_by"]["source"].update(url="/elsewhere"), "same source"),
        (lambda sdist: sdist["made_by"].update(revision=99), "known revision"),
    ],
)
def test_the_sdists_part_of_a_lock_is_checked_like_the_rest(pipeline, change, reason):
    pipeline.run(sdist=True)
    document = json.loads(pipeline.host.deliveries[-1].lock_file)
    change(document["inputs"]["sdist"])
    document["digest"] = format1.digest(document["inputs"])
    with pytest.raises(InputError, match=reason):
        validate_lock(read_lock(json.dumps(document).encode(), "lock"), "lock", Permissions())
