"""Only the machine says that a disk or the memory is full. A log's words are a hint."""

import pytest

from support.scripted import Ending, Pipeline
from wheelyard.core.errors import ServiceError, as_wheelyard_error
from wheelyard.workers.runtime import job_runner

KILLED = "c++: fatal error: Killed signal terminated program cc1plus"
COMPILE_ERROR = "a.c:1:9: error: 'b' undeclared here (not in a function)\nmake: *** [Makefile:2: a.o] Error 1"


@pytest.mark.parametrize("claim", ["cp: error writing '/dev/full': No space left on device", "Killed", KILLED])
@pytest.mark.parametrize(("rest", "cause"), [(COMPILE_ERROR, "compile-error"), ("the licence has expired", "unknown")])
def test_a_build_that_goes_on_after_such_words_fails_for_its_own_reason(pipeline, claim, rest, cause):
    pipeline.sandbox.endings["build"] = [Ending(2, f"{claim}\n{rest}")]
    result = pipeline.run()
    assert (result.error.code, result.facts["diagnosis"].cause) == ("build-failed", cause)
    assert len(pipeline.sandbox.ran("build")) == 1


def test_no_space_as_a_last_word_is_shown_but_not_believed(pipeline):
    pipeline.sandbox.endings["build"] = [Ending(1, "ar: /dev/shm/a.a: No space left on device")]
    found = pipeline.run().facts["diagnosis"]
    assert (found.cause, found.error) == ("unknown", "ar: /dev/shm/a.a: No space left on device")
    assert "the disk did not fill up" in found.fix


def test_a_kill_as_a_last_word_is_worth_a_try_with_fewer_jobs(pipeline):
    pipeline.sandbox.endings["build"] = [Ending(2, f"{KILLED}\ncompilation terminated.\nmake: *** [a.o] Error 1")] * 3
    result = pipeline.run()
    assert (result.error.code, len(pipeline.sandbox.ran("build"))) == ("build-failed", 3)
    assert "the kernel killed nothing" in result.facts["diagnosis"].fix


@pytest.mark.parametrize(("said", "code"), [(f"{KILLED}\n", "out-of-memory"), ("", "build-failed")])
def test_a_kill_by_the_kernel_counts_for_the_job_that_noticed_it(pipeline, monkeypatch, said, code):
    monkeypatch.setattr(job_runner, "out_of_memory_kills", lambda: len(pipeline.sandbox.ran("build")))
    pipeline.sandbox.endings["build"] = [Ending(2, said + COMPILE_ERROR)] * 3
    assert pipeline.run().error.code == code


def test_a_build_past_its_disk_limit_fails_though_its_job_succeeded(tmp_path, server):
    pipeline = Pipeline(tmp_path, server.index, disk_limit="2MiB")
    pipeline.sandbox.content = lambda ran: f"# {(ran.folder('/tmp') / 'big').write_bytes(bytes(3 << 20))}"
    result = pipeline.run()
    assert (result.error.code, result.error.outcome, pipeline.host.deliveries) == ("disk-limit", "failed", [])
    assert list((tmp_path / "data/work").iterdir()) == []


@pytest.mark.parametrize(("speaker", "code"), [("remote: ", "git-failed"), ("", "disk-full")])
def test_a_git_servers_full_disk_is_not_ours(speaker, code):
    error = ServiceError("git-failed", f"git failed: {speaker}fatal: write error: No space left on device", "Retry.")
    assert as_wheelyard_error(error).code == code
