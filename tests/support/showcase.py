"""A site with something on every page, made without running a build."""

import json
import random
from contextlib import suppress
from datetime import timedelta

from sqlmodel import update

from support.forges import add_pull_requests
from support.grids import ERRORED, FAILED, SKIPPED, USUAL_GRID, end_cells, publish_cell
from support.projects import commit, git, make_wheel, write
from support.releases import ask, end, sdist_file
from support.service import Site
from support.wheelhouse_samples import add_ended_wheelhouses
from wheelyard.core.errors import BuildFailedError, CancelledError
from wheelyard.core.records import Addition, Difference, Download, Finding, StepName
from wheelyard.core.timings import TimedFile, Timings
from wheelyard.service.builds.logs import append_lines
from wheelyard.service.database.tables import BuildRow, ScheduleRow, StepRow, now
from wheelyard.service.fleet import heartbeats
from wheelyard.service.triggers.schedules import queue_due_builds
from wheelyard.wheels.artifacts import WheelNeeds
from wheelyard.wheels.causes import ADVICE, Cause
from wheelyard.workers.daemon.recorder import DatabaseRecorder
from wheelyard.workers.diagnosis.fixes import diagnosis_of
from wheelyard.workers.diagnosis.scanning import first_error

_ERROR = "\x1b[01msrc/tide.cc:21:10:\x1b[m \x1b[01;31mfatal error:\x1b[m cblas.h: No such file or directory"

_FINDINGS = [
    Finding.info("gpu-architectures", "The wheel holds code for 80, 90, 90+PTX. It needs NVIDIA driver 525 or newer."),
    Finding.warning("march-native", "The project compiles with -march=native, so that was turned off."),
    Finding.info("not-run-on-gpu", "The wheel was imported, not run on a GPU: this worker has none."),
]

ADDED = [
    Addition(name="openblas", why="The compiler could not find `cblas.h`."),
    Addition(name="cmake<4", why="CMakeLists.txt asks for compatibility with CMake 2.8, which CMake 4 has removed."),
]

_REFUSED = "https://cdn.example.test/<img src=x onerror=alert(1)>/" + "long" * 40
_DOWNLOADS = [
    Download(url="https://git.example.test/fft.git", kind="git", status="replayed", size=4_200_000, commit="c" * 40),
    Download(url=_REFUSED, status="refused", error=f"{_REFUSED} is on a host that is not allowed."),
    Download(url="https://files.example.test/tables.tar.xz", status="downloading", size=900_000_000, received=3 << 27),
]
_SLOWEST = [
    ("src/solver/harmonics.cc", "compile", 48, False),
    ("src/gpu/kernels.cu", "compile", 24, False),
    ("tide-tables 0.3.1", "crate", 12.5, False),
    ("third_party/<img src=x>/" + "long" * 12 + ".cc", "compile", 7.3, None),
    ("_tidewater.cpython-312-x86_64-linux-gnu.so", "link", 4.1, None),
    ("src/io.c", "compile", 0.02, True),
]
TIMINGS = Timings(
    configure=9.4,
    compile=96.2,
    link=4.1,
    files=41,
    slowest=[TimedFile(name=name, kind=kind, seconds=time, cached=cached) for name, kind, time, cached in _SLOWEST],
)
_KEPT = ["lock.json", "CMakeConfigureLog.yaml", "CMakeCache.txt"]
_VERDICT = {
    "verdict": "differs",
    "varied": ["the date", "the time", "the host name", "the job count"],
    "not_varied": ["the machine"],
    "differences": [
        Difference(
            path="tidewater/_build.py",
            cause="clock",
            place="line 3",
            first="built = '2026-01-15'",
            second="built = '2027-02-17'",
            fix=ADVICE[Cause.CLOCK],
        ).model_dump()
    ],
}


def add_steps(site, build_id, until=None, status="succeeded", seconds=90.0, lines=12):
    """Record the steps up to `until`, which gets `status`."""
    with site.service.db.writing() as session:
        build = session.get_one(BuildRow, build_id)
        build.commit, build.commit_subject = f"{build_id:x}4be91c07".ljust(40, "a"), "Vectorise the harmonic solver"
        build.started_at = build.created_at = (build.finished_at or now()) - timedelta(seconds=seconds)
        for name in StepName:
            first, text = build.log_lines + 1, [f"==> {name}"]
            if name is StepName.BUILD:
                text += [
                    f"[{n * 100 // lines:3}%] \x1b[32mBuilding CXX object src/part{n}.cc.o\x1b[0m" for n in range(lines)
                ]
            append_lines(session, build, text + [_ERROR] * (name == until and status == "failed"))
            step = StepRow(build_id=build_id, attempt=build.attempt, name=name, status="succeeded", first_line=first)
            step.status = status if name == until else "succeeded"
            if step.status != "running":
                step.last_line, step.seconds = build.log_lines, seconds * (0.8 if name is StepName.BUILD else 0.03)
            session.add(step)
            if name == until:
                build.progress = 0.62 if status == "running" else None
                break


def downloads(count):
    """Return that many recorded files."""
    return [
        Download(url=f"https://files.example.test/{n}.tar.gz", status="recorded", size=1000, sha256=f"{n:064x}")
        for n in range(count)
    ]


def note(site, claim, recorder=None, **facts):
    recorder = recorder or DatabaseRecorder(claim, site.service.settings)
    recorder.note(**facts)
    recorder.flush()
    return recorder


def restart_for_each(site, claim, added, after_failure=lambda: None):
    """Record an attempt whose build step fails and restarts once for each addition."""
    recorder = DatabaseRecorder(claim, site.service.settings)
    with recorder.step(StepName.FETCH):
        pass
    for count in range(len(added) + 1):
        for name in (StepName.PREFLIGHT, StepName.LOCK):
            with recorder.step(name):
                pass
        with suppress(BuildFailedError), recorder.step(StepName.BUILD):
            recorder.say(f"Compiling with {count} added")
            if count < len(added):
                recorder.say(_ERROR)
                raise BuildFailedError("build-failed", "No wheel was built.", "The first error names the cause.")
        if count < len(added):
            recorder.say(f"Adding {added[count].name}, and restarting")
            recorder.flush()
            after_failure()
            recorder.note(added=added[: count + 1])
    recorder.flush()


def add_torch_project(site):
    """Return the id of its grid, all of whose builds have ended."""
    site.add_project("sparseops", recipe=USUAL_GRID)
    for cuda, torch in [(None, "2.10"), ("12.9", "2.9"), ("12.9", "2.10")]:
        publish_cell(site, cuda, torch, project="sparseops")
    grid = site.queue("sparseops", None, ref="main", verify=False)
    end_cells(site, [None, FAILED, SKIPPED, None, ERRORED, SKIPPED, None])
    return grid


def add_release(site):
    """Return the id of a release that awaits approval, and that PyPI would refuse."""
    site.add_project("saltmarsh", releases="approved", upload_url="pypi")
    first = ask(site, project="saltmarsh")
    end(site, None, None, name="saltmarsh", platform="linux_x86_64", sdist=sdist_file("saltmarsh"))
    return first


def add_schedule_and_removal(site):
    site.add_project("nightly", schedule="CRON_TZ=Europe/Berlin 30 2 * * *", pythons=["3.12", "3.13"])
    with site.service.db.writing() as session:
        session.exec(update(ScheduleRow).values(due_at=now()))
    queue_due_builds(site.service)
    for build in site.admin.get("/api/v1/builds?project=nightly").json()["builds"]:
        site.admin.post(f"/api/v1/builds/{build['id']}/cancel")  # other pages show the queue
    site.add_project("driftwood")
    site.admin.delete("/api/v1/projects/driftwood?confirm=driftwood")


def showcase(folder):
    """Return the site, and the paths of its pages by name."""
    site, chance = Site(folder), random.Random(1)
    commit(write(folder / "tidewater", {"setup.py": ""}))
    git(folder / "tidewater", "tag", "v1.2.0")
    site.add_project("tidewater", folder / "tidewater", recipe='requires = ["numpy"]\n', push_branches=["main"])
    site.add_project("fernlog", "pypi:fernlog==0.4")
    site.token("ci", "build", project="tidewater", expires_in_days=90)
    releases = [(version, python, "cpu") for version in ("1.1.0", "1.2.0") for python in ("3.11", "3.12", "3.13")]
    for version, python, variant in [*releases, ("1.2.0", "3.12", "cu129")]:
        tag = "cp{0}-cp{0}-manylinux_2_28_x86_64".format(python.replace(".", ""))
        wheel = make_wheel(folder, "tidewater", version, tag=tag, code="#" * chance.randint(300_000, 900_000))
        needs = WheelNeeds(["libcuda.so.1", "libnccl.so.2"], ["80", "90", "90+PTX"]) if variant != "cpu" else None
        asked = {"project": "tidewater", "python": python, "ref": f"v{version}", "variant": variant}
        build = site.publish(wheel, needs=needs, lock=json.dumps({"inputs": asked}).encode(), **asked)
        add_steps(site, build["id"], seconds=chance.uniform(150, 260))
    with site.service.db.writing() as session:
        session.get_one(BuildRow, build["id"]).findings = [finding.model_dump() for finding in _FINDINGS]
        session.get_one(BuildRow, build["id"]).sqlmodel_update(_VERDICT | {"compiler_cache": {"hits": 38, "misses": 2}})
        session.get_one(BuildRow, build["id"]).timings = TIMINGS.model_dump()
    site.admin.post("/api/v1/wheels/1/yank", json={"reason": "It crashes on import."})
    add_steps(site, site.publish(make_wheel(folder, "fernlog", "0.4"), project="fernlog")["id"], seconds=7)
    for_windows = make_wheel(folder, "tidewater", "1.2.0", tag="cp312-cp312-win_amd64", code="#" * 500_000)
    add_steps(site, site.publish(for_windows, project="tidewater", ref="v1.2.0", platform="win_amd64")["id"])

    mended, claim = site.queue("fernlog", verify=False), site.claim()
    restart_for_each(site, claim, ADDED)
    site.finish(claim, make_wheel(folder, "fernlog", "0.5"))

    grid = add_torch_project(site)
    wheelhouses = add_ended_wheelhouses(site)
    pulls = add_pull_requests(site, folder)
    release = add_release(site)

    first = site.queue("tidewater", ["3.10", "3.11", "3.12", "3.13"], ref="feature/simd")
    message = "scikit_build_core.build did not build a wheel (exit code 1)."
    site.claim("yard-1").finish(
        BuildFailedError("build-failed", message, "The first error in the log names the cause.")
    )
    add_steps(site, first, "build", "failed", 48)
    with site.service.db.writing() as session:
        found = diagnosis_of(first_error([_ERROR], 20))
        session.get_one(BuildRow, first).sqlmodel_update({"diagnosis": found.model_dump(), "files": _KEPT})
    site.claim("yard-1").finish(CancelledError())
    add_steps(site, first + 1, "build", "cancelled", 20)
    note(site, site.claim("yard-1"), downloads=[*_DOWNLOADS, *downloads(26)])
    add_steps(site, first + 2, "build", "running", 95)
    with site.service.db.writing() as session:
        heartbeats.sign_off(session, "worker-a")
    site.report("yard-2", gpu=True, draining=True)
    add_schedule_and_removal(site)
    paths = {name: f"/{name}" for name in ("artifacts", "fit", "projects", "overview", "tokens", "docs", "sign-in")}
    paths |= {"audit": "/audit", "people": "/people"}
    paths |= wheelhouses | {
        "builds": "/",
        "queue": "/builds/new?project=tidewater",
        "matrix": f"/matrices/{first}",
        "grid": f"/matrices/{grid}",
        "release": f"/matrices/{release}",
        "held": f"/builds/{release}",
        "releasing-project": "/projects/saltmarsh",
        "skipped": f"/builds/{grid + 2}",
        "variants": "/artifacts/sparseops",
        "built": "/builds/7",
        "downloads": f"/builds/{first + 2}/downloads",
        "mended": f"/builds/{mended}",
        "compare": "/builds/7/compare?other=2",
    }
    paths |= {"failed": f"/builds/{first}?q=error", "running": f"/builds/{first + 2}", "queued": f"/builds/{first + 3}"}
    return site, paths | pulls | {
        "distribution": "/artifacts/tidewater",
        "wheel": "/wheels/7",
        "windows-wheel": "/wheels/9",
        "project": "/projects/tidewater",
        "scheduled": "/projects/nightly",
        "remove": "/projects/tidewater/remove",
        "reserved-names": "/reserved-names",
    }
