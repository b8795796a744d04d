import io
from dataclasses import replace

import pytest

from support.commands import ROOT
from wheelyard.core.errors import BuildFailedError
from wheelyard.core.limits import DIAGNOSED_END, DIAGNOSED_PASSAGES
from wheelyard.core.records import StepName
from wheelyard.workers.diagnosis.excerpts import Excerpt
from wheelyard.workers.diagnosis.failures import diagnose_log
from wheelyard.workers.diagnosis.scanning import first_error
from wheelyard.workers.diagnosis.text import read_log
from wheelyard.workers.runtime.recorder import Recorder

pytestmark = pytest.mark.slow

# It has no cue, and the scan passes over it quickly.
NOISE = "[ 50%] Building C object " + "a" * 974
PAST_THE_END = [NOISE] * (2 * DIAGNOSED_END // len(NOISE))
ERROR = "a.c:1:10: fatal error: yaml.h: No such file or directory"


def excerpt_of(lines):
    excerpt = Excerpt()
    excerpt.read(lines)
    return excerpt.lines()


@pytest.mark.parametrize("path", sorted(ROOT.glob("tests/logs/*.log")), ids=lambda path: path.stem)
def test_a_failure_far_from_the_end_is_found_on_its_line(path):
    lines = path.read_text().split("\n")
    found = first_error([*PAST_THE_END, *lines, *PAST_THE_END])
    alone = first_error(lines)
    assert found == replace(alone, line=len(PAST_THE_END) + alone.line)


@pytest.mark.parametrize(("line", "count"), [(NOISE, 2000), (f"{ERROR} {NOISE}", 2000), ("1", 30_000)], ids="abc")
def test_the_excerpt_does_not_grow_with_the_log(line, count):
    small, large = excerpt_of([line] * count), excerpt_of([line] * 3 * count)
    assert len(small) == len(large)
    assert sum(len(text) for _, text in large) < 1.1 * (DIAGNOSED_END + 2 * DIAGNOSED_PASSAGES)
    assert large[-1][0] == 3 * count


def test_an_error_far_from_the_end_does_not_count_once_the_build_has_gone_on():
    later = "\x1b[31merror\x1b[0m: command 'swig' failed: No such file or directory"
    lines = [ERROR, *PAST_THE_END, "running build_ext", *PAST_THE_END, later, *PAST_THE_END]
    assert first_error(lines).cause == "missing-tool"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(("before", "line"), [("", 20_001), ("pip install demo\n", 2)])
def test_an_error_after_a_long_progress_bar_is_found(before, line, encoding):
    log = before + "".join(f"[{number}/20000] Building\r" for number in range(20_000)) + f"{ERROR}\rdone\r"
    found = first_error(read_log(io.BytesIO(log.encode(encoding))))
    assert (found.cause, found.line) == ("missing-header", line)


def test_the_end_of_a_very_long_line_is_read():
    log = f"first\n{'x' * 100_000} ld: cannot find -lz: undefined symbol: No space left on device\nlast\n"
    assert [line[-24:] for line in read_log(io.BytesIO(log.encode()))][1:] == ["No space left on device\n", "last\n"]


class CountingRecorder(Recorder):
    keep_files = note = _step_changed = lambda *_, **__: None

    def __init__(self):
        super().__init__()
        self.lines, self.lines_read = [], 0

    def _write(self, lines):
        self.lines += lines

    def _read(self, first, last):
        self.lines_read += last - first + 1
        return self.lines[first - 1 : last]


def test_a_steps_log_is_read_once_however_often_it_is_diagnosed():
    recorder, error = CountingRecorder(), BuildFailedError("build-failed", "It failed.", "See the log.")
    with recorder.step(StepName.BUILD):
        recorder.say("\n".join([*PAST_THE_END, "ld: cannot find -lz"]))
        assert diagnose_log(error, recorder, None).subject == "z"
        recorder.say(f"It ran out. Trying again\n{ERROR}")
    assert [diagnose_log(error, recorder, None).subject for _ in range(2)] == ["yaml.h"] * 2
    assert recorder.lines_read == len(recorder.lines)
