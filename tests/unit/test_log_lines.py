import io
import re
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wheelyard.cli.output import print_log_line
from wheelyard.core.limits import LONGEST_LINE
from wheelyard.workers.runtime.lines import LineSplitter, as_lines
from wheelyard.workers.sandbox.frames import unframed


def split(chunks):
    lines = []
    with LineSplitter(lambda text: lines.extend(as_lines(text))) as splitter:
        for chunk in chunks:
            splitter.feed(chunk)
    return lines


@given(st.lists(st.binary() | st.sampled_from([b"\n", b"\r", b"\r\n", b"\0", b"\xe2\x82", b"\xac"])))
def test_lines_do_not_depend_on_how_the_bytes_arrive(chunks):
    lines = split(chunks)
    assert lines == split([b"".join(chunks)])
    assert not set("".join(lines)) & set("\r\n\0")


@settings(max_examples=30)
@given(st.lists(st.binary(max_size=300), max_size=8), st.lists(st.integers(1, 200), max_size=5))
def test_docker_frames_are_decoded_wherever_a_read_ends(pieces, sizes):
    stream = io.BytesIO(b"".join(struct.pack(">BxxxL", 1 + n % 2, len(each)) + each for n, each in enumerate(pieces)))
    assert b"".join(unframed(lambda most: stream.read(sizes.pop() if sizes else most))) == b"".join(pieces)


def test_a_progress_bar_keeps_its_last_state():
    assert split([b"10%\r50%\r100%\r\ndone"]) == ["100%", "done"]


@pytest.mark.parametrize("state", ["\r{}%", "{}%\r", "\r\x1b[K{}%", "{}%\r\x1b[0m"])
@pytest.mark.parametrize("chunk_size", [7, 4096, 1 << 20])
def test_a_progress_bar_that_redraws_for_long_is_still_one_line(state, chunk_size):
    output = io.BytesIO("".join([*map(state.format, range(10_000)), "\ndone"]).encode())
    last, done = split(iter(lambda: output.read(chunk_size), b""))
    assert (re.sub(r"\x1b\[0?[mK]", "", last), done) == ("9999%", "done")


def test_a_very_long_line_is_split_without_losing_text():
    lines = split([b"x" * 10_000] * 10)
    assert max(map(len, lines)) == LONGEST_LINE
    assert "".join(lines) == "x" * 100_000


def test_terminal_control_sequences_in_a_log_are_not_printed(capsys):
    print_log_line("a\x1b]52;c;Zm9v\x07b\x1b[2J")
    assert "\x1b" not in capsys.readouterr().err
