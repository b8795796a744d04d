from support.showcase import TIMINGS, add_steps, note
from wheelyard.cli.output import print_build
from wheelyard.core.errors import BuildFailedError
from wheelyard.core.records import Build


def test_a_failed_builds_timings_are_shown_but_not_in_lists_or_after_a_retry(site, capsys):
    build_id, claim = site.queue(), site.claim()
    note(site, claim, timings=TIMINGS)
    claim.finish(BuildFailedError("build-failed", "It failed.", "See the log."))
    add_steps(site, build_id, "build", "failed", seconds=200)
    build = Build.model_validate(site.build(build_id))
    assert build.timings == TIMINGS
    assert site.admin.get("/api/v1/builds").json()["builds"][0]["timings"] is None
    page = site.admin.get(f"/builds/{build_id}").text
    assert "Where the time went" in page
    assert "&lt;img src=x&gt;" in page

    print_build(build)
    assert capsys.readouterr().out.splitlines()[1:3] == [
        "  build step configure 9.4 s, compile 96.2 s, link 4.1 s",
        "  slowest src/solver/harmonics.cc 48.0 s, src/gpu/kernels.cu 24.0 s, tide-tables 0.3.1 12.5 s",
    ]
    site.admin.post(f"/api/v1/builds/{build_id}/retry")
    assert site.build(build_id)["timings"] is None
    site.claim()
    assert site.build(build_id)["timings"] is None
