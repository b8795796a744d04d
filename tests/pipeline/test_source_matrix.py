"""A source's own [matrix], which is known only after the fetch."""

from dataclasses import replace

import pytest

from support.projects import commit, make_sdist
from support.scripted_worker import ScriptedWorker
from wheelyard.cli import one_shot
from wheelyard.cli.build import request_for
from wheelyard.cli.output import print_build
from wheelyard.core.errors import SkippedError
from wheelyard.core.files import sha256_of
from wheelyard.core.grids import Axes, GridRequest
from wheelyard.workers.daemon.attempt import Attempt
from wheelyard.workers.steps import preflight

pytestmark = pytest.mark.slow

THREE = '[matrix]\npython = ["3.10", "3.11", "3.13"]\n'


@pytest.fixture
def worker(site, server):
    running = ScriptedWorker(site, server.index)
    running.pipeline.write_recipe(THREE)
    site.add_project("app", running.pipeline.project, verify="none")
    return running


@pytest.fixture
def build_all(pipeline, tmp_path, monkeypatch):
    monkeypatch.setattr(one_shot, "WorkerResources", lambda _: pipeline.resources)
    monkeypatch.setattr(one_shot, "stop_on_signals", lambda _: None)

    def built(source, reuse=True, **asked):
        wanted, command = GridRequest(Axes.parse(**asked)), one_shot.OneShot(pipeline.resources.settings, tmp_path)
        return command.build_all(replace(request_for(str(source), None, wanted, None, None), reuse=reuse), wanted)

    return built


def change_project(site, **settings):
    assert site.admin.patch("/api/v1/projects/app", json=settings).is_success


def run_all(site, worker, *claimed):
    for claim in claimed:
        Attempt(claim, worker.pipeline.resources).run()
    while claim := site.claim():
        Attempt(claim, worker.pipeline.resources).run()
    return site.admin.get("/api/v1/builds").json()["builds"][::-1]


def test_one_queued_build_becomes_the_matrix_at_one_commit(site, worker):
    first = commit(worker.pipeline.project)
    site.queue("app", None, priority=-2)
    assert worker.run()["python"] == "3.10"
    commit(worker.pipeline.project)
    builds = run_all(site, worker)
    assert [build["python"] for build in builds] == ["3.10", "3.11", "3.13"]
    shared = {tuple(build[key] for key in ("status", "commit", "ref", "matrix", "priority")) for build in builds}
    assert shared == {("succeeded", first, "main", 1, -2)}
    assert len({build["image"] for build in builds}) == 3


@pytest.mark.parametrize("running", [0, 4])
def test_builds_that_the_matrix_lacks_are_changed_or_skipped(site, worker, running):
    commit(worker.pipeline.project)
    change_project(site, pythons=["3.8", "3.9", "3.11", "3.12"])
    site.queue("app", None)
    builds = run_all(site, worker, *[site.claim(f"worker-{number}") for number in range(running)][::-1])
    assert [(build["python"], build["status"]) for build in builds] == [
        *((python, "succeeded") for python in ("3.10", "3.13", "3.11")),
        ("3.12", "skipped"),
    ]
    assert builds[-1]["error"]["code"] == "not-in-matrix"


@pytest.mark.parametrize(
    ("recipe", "python", "built"),
    [
        (None, "3.9", "3.9"),
        ("auto-fix = false", None, "3.12"),
        ('inherit = true\nmatrix.exclude = { python = "3.11" }', None, "3.10 3.13"),
        ('inherit = true\nmatrix.python = "3.9"', None, "3.9"),
    ],
)
def test_the_request_and_the_admin_overrule_the_source(site, worker, recipe, python, built):
    commit(worker.pipeline.project)
    change_project(site, recipe=recipe)
    site.queue("app", python)
    assert [(build["python"], build["status"]) for build in run_all(site, worker)] == [
        (each, "succeeded") for each in built.split()
    ]


def test_a_bad_matrix_fails_the_build_and_a_retry_reads_the_mended_one(site, worker):
    worker.pipeline.write_recipe('[matrix]\npython = "4.0"')
    commit(worker.pipeline.project)
    site.queue("app", None)
    [failed] = run_all(site, worker)
    assert (failed["status"], failed["error"]["code"]) == ("failed", "bad-recipe")
    worker.pipeline.write_recipe(THREE)
    commit(worker.pipeline.project)
    site.admin.post("/api/v1/builds/1/retry")
    assert [build["status"] for build in run_all(site, worker)] == ["succeeded"] * 3


@pytest.mark.parametrize(("impossible", "code"), [({"3.10"}, 0), ({"3.10", "3.11", "3.13"}, 1)])
def test_the_command_builds_the_matrix_and_goes_on_after_a_skip(pipeline, tmp_path, monkeypatch, impossible, code):
    def examine(run, fetched, usual=preflight.examine_source):
        if run.request.target.python in impossible:
            raise SkippedError("no-framework-wheel", "There is none.", "Choose another.")
        return usual(run, fetched)

    monkeypatch.setattr(preflight, "examine_source", examine)
    monkeypatch.setattr(one_shot, "WorkerResources", lambda _: pipeline.resources)
    monkeypatch.setattr(one_shot, "stop_on_signals", lambda _: None)
    pipeline.write_recipe(THREE)
    pipeline.sandbox.binary, wanted = None, GridRequest(Axes())
    command = one_shot.OneShot(pipeline.resources.settings, tmp_path / "out")
    builds = command.build_all(request_for(str(pipeline.project), None, wanted, None, None), wanted)
    assert [(build.python, build.status) for build in builds] == [
        (python, "skipped" if python in impossible else "succeeded") for python in ("3.10", "3.11", "3.13")
    ]
    assert command.exit_code == code


def list_both_archs(pipeline):
    (pipeline.project / "wheelyard.toml").unlink(missing_ok=True)
    (pipeline.project / "cibuildwheel.toml").write_text('[tool.cibuildwheel.linux]\narchs = "auto aarch64"')


def test_cibuildwheels_archs_adds_an_arm_build_of_a_repository(site, worker):
    list_both_archs(worker.pipeline)
    commit(worker.pipeline.project)
    site.queue("app", None)
    assert [(build["platform"], build["status"]) for build in run_all(site, worker)] == [
        ("linux_x86_64", "succeeded"),
        ("linux_aarch64", "succeeded"),
    ]


def test_the_command_follows_the_archs_of_a_folder_and_not_of_a_release(pipeline, build_all, server):
    list_both_archs(pipeline)
    pipeline.sandbox.binary = None
    make_sdist(pipeline.project, server.folder / "simple/demo", "demo", "1.0")
    assert [(each.platform, each.status) for each in build_all("pypi:demo==1.0")] == [("linux_x86_64", "succeeded")]
    assert [each.platform for each in build_all(pipeline.project)] == ["linux_x86_64", "linux_aarch64"]


def test_a_wheel_is_reused_for_another_python_and_never_for_another_platform(pipeline, build_all):
    pipeline.sandbox.binary = None
    builds = build_all(pipeline.project, python="3.12,3.13", platform="linux,arm64")
    assert [(each.status, each.reused) for each in builds] == [
        ("succeeded", each) for each in (False, False, True, True)
    ]


def test_pure_wheels_of_one_name_do_not_overwrite_each_other(pipeline, build_all, tmp_path):
    pipeline.sandbox.binary, pipeline.sandbox.content = None, lambda _: f"# {len(pipeline.sandbox.jobs)}"
    builds = build_all(pipeline.project, reuse=False, python="3.12,3.13", platform="linux,arm64")
    written = {sha256_of(path) for path in tmp_path.glob("**/demo-*.whl") if "data" not in path.parts}
    assert written == {build.wheels[0].sha256 for build in builds}
    assert len(written) == 4


def test_the_command_says_where_an_arm_wheel_installs(pipeline, build_all, tmp_path, capsys):
    pipeline.sandbox.binary = None
    [build] = build_all(pipeline.project, platform="arm64")
    name = "demo-1.0-cp312-cp312-manylinux_2_28_aarch64.whl"
    wheel = build.wheels[0].model_copy(update={"filename": name})
    print_build(build.model_copy(update={"wheels": [wheel]}))
    assert (
        f"It installs only on Linux on Arm. Copy it there from {tmp_path}, and run:\n"
        f"  pip install --force-reinstall --no-deps {name} && pip install demo==1.0\n"
    ) in capsys.readouterr().out
