import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.scripted import Ending
from wheelyard.core.limits import LONGEST_TIMED_NAME, MOST_TIMED_FILES
from wheelyard.workers.builder.timing import read_timings


def line(kind, start, end, name, cached="", folder="/project/build"):
    return f"{kind}\t{start}\t{end}\t{cached}\t{folder}\t{name}\n"


def summed(folder, *lines, job_seconds=100):
    (folder / "timings").write_bytes("".join(lines).encode(errors="surrogatepass"))
    return read_timings(folder, job_seconds)


def test_each_moment_counts_once(tmp_path):
    (tmp_path / "ccache-results").write_text("# ../a.c\ncache_miss\n# b.c\ndirect_cache_hit\nlocal_storage_hit\n")
    timings = summed(
        tmp_path,
        line("compile", 1, 3, "/opt/ABI.c", folder="/project/build/CMakeFiles/CMakeScratch/TryCompile-1"),
        line("configure", 0, 4, "cmake"),
        line("link", 5, 6, "conftest"),
        line("compile", 10, "18,5", "../a.c"),
        line("compile", 12, 13, "/tmp/tmpxft_01-6_k.cudafe1.cpp"),
        line("compile", 11, 11.5, "b.c"),
        line("crate", 14, 20, "serde 1.0.1", "hit"),
        line("link", 19, 22, "lib/demo.so"),
        line("compile", 30, 90, "cut-short.c").rstrip(),
    )
    assert timings.parts == {"configure": 5, "compile": 10, "link": 2}
    assert [tuple(file.model_dump().values()) for file in timings.slowest] == [
        ("a.c", "compile", 8.5, False),
        ("serde 1.0.1", "crate", 6, True),
        ("demo.so", "link", 3, None),
        ("build/b.c", "compile", 0.5, True),
    ]


def test_only_the_slowest_are_kept_and_no_part_outlasts_the_job(tmp_path):
    timings = summed(tmp_path, *(line("compile", 100 * n, 101 * n, f"{n}.c") for n in range(50)))
    assert (timings.files, timings.compile) == (50, 100)
    assert [file.seconds for file in timings.slowest] == list(range(49, 49 - MOST_TIMED_FILES, -1))


@pytest.mark.parametrize("end", ["nan", "inf", "-1", "1e1", "0.5", "500", "9" * 400, "\N{ARABIC-INDIC DIGIT FIVE}", ""])
def test_an_impossible_time_is_ignored(tmp_path, end):
    assert summed(tmp_path, line("compile", 1, end, "a.c")) is None


def test_a_link_in_place_of_the_record_is_not_followed(tmp_path):
    (tmp_path / "private").write_text(line("compile", 1, 2, "a.c"))
    (tmp_path / "timings").symlink_to("private")
    assert read_timings(tmp_path, 10) is None


_TIMES = st.floats(0, 200).map("{:f}".format)
_NAMES = st.text("/.a<\0\x1b\r\t\u202e\ud800", min_size=1, max_size=6).flatmap(lambda s: st.sampled_from([s, s * 300]))


@settings(max_examples=30)
@given(st.lists(st.builds(line, st.sampled_from(["compile", "link", "crate", "configure"]), _TIMES, _TIMES, _NAMES)))
def test_any_record_gives_bounded_figures_and_printable_names(tmp_path_factory, lines):
    timings = summed(tmp_path_factory.mktemp("out"), line("link", 0, 1, "first"), *lines)
    assert math.fsum(timings.parts.values()) < 100.01
    assert min(timings.configure, timings.compile, timings.link) >= 0
    for file in timings.slowest:
        assert file.name.isprintable()
        assert len(file.name) <= LONGEST_TIMED_NAME
        assert 0 <= file.seconds <= 100


def test_a_failed_build_has_timings_and_neither_a_verification_nor_the_lock_gets_any(pipeline):
    act = pipeline.sandbox.run

    def run(job, output, progress):
        ended = act(job, output, progress)
        if builds := pipeline.sandbox.ran("build"):
            (builds[-1].folder("/out") / "timings").write_text(line("link", 1, 1, f"timed-{len(builds)}"))
        return ended

    pipeline.sandbox.run = run
    pipeline.sandbox.endings["build"] = [Ending(1)]
    failed = pipeline.run()
    assert failed.error.code == "build-failed"
    assert failed.facts["timings"].slowest[0].name == "timed-1"
    assert pipeline.run(verify=True).facts["timings"].slowest[0].name == "timed-2"
    assert len(pipeline.sandbox.ran("build")) == 3
    assert "timed-" not in pipeline.lock_file.model_dump_json()
    assert "timings" not in pipeline.run().facts
