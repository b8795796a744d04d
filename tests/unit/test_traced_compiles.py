"""The rules of the cache for Rust and Fortran, on written-out traces. tests/builds/ has the real compilers."""

import os
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.projects import write
from wheelyard.workers.inside.tracing.commands import Gfortran, Rustc, read_command
from wheelyard.workers.inside.tracing.facts import FileSystem
from wheelyard.workers.inside.tracing.store import Store
from wheelyard.workers.inside.tracing.traces import UncacheableError, read_trace

ENV = {"SOURCE_DATE_EPOCH": "1", "MAX_JOBS": "2"}
KEY = "ab" * 32


@pytest.fixture
def tree(tmp_path):
    return write(tmp_path, {"source": "one", "probed": "", "listed/a": "", "deps/old": "", "out": "made"})


def traced(tree, *records, kind=Rustc, diagnostics=b"", started=None):
    command = kind(str(tree), ["compiler", "-L", "dependency=deps", "-o", "out"], ENV)
    log = "".join(f"{record.replace('~', f'{tree}/')}\0" for record in ("x/usr/bin/compiler", *records))
    return read_trace(log.encode(), command, diagnostics, started or time.time_ns(), FileSystem())


USUAL = ("r~source", "a~missing", "p~probed", "d~listed", "d~deps", "a~deps/new", "w~temporary", "r~temporary", "w~out")


@pytest.mark.parametrize(
    ("files", "env", "still_holds"),
    [
        ({"source": "one", "unrelated": "", "listed/a": "text", "deps/new": ""}, {"MAX_JOBS": "9"}, True),
        ({"source": "two"}, {}, False),
        ({"missing": ""}, {}, False),
        ({"probed": "longer"}, {}, False),
        ({"listed/b": ""}, {}, False),
        ({}, {"SOURCE_DATE_EPOCH": "2"}, False),
    ],
)
def test_the_facts_hold_until_something_that_was_asked_about_changes(tree, files, env, still_holds):
    trace, checker = traced(tree, *USUAL, "vSOURCE_DATE_EPOCH"), FileSystem()
    assert trace.outputs == [f"{tree}/out"]
    assert checker.agrees_with(trace.facts, ENV)
    before = (tree / "source").stat()
    os.utime(write(tree, files) / "source", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert checker.agrees_with(trace.facts, ENV | env) == still_holds


@pytest.mark.parametrize(
    ("records", "reason"),
    [
        (["s", "w~out"], "cannot be traced"),
        (["s", "x/project/linker", "w~out"], "it ran /project/linker"),
        (["r~source"], "an output was not traced"),
        (["r~out", "w~out"], "it changed"),
        (["m~source", "w~out"], "it changed"),
        (["w~listed", "w~out"], "a folder"),
        (["a~source", "w~out"], "changed meanwhile"),
        (["r~missing", "w~out"], "changed meanwhile"),
    ],
)
def test_a_compile_that_is_not_fully_known_is_not_kept(tree, records, reason):
    with pytest.raises(UncacheableError, match=reason):
        traced(tree, *records)


def test_nor_is_one_whose_source_is_newer_than_its_start_or_has_the_date(tree):
    with pytest.raises(UncacheableError, match="changed meanwhile"):
        traced(tree, *USUAL, started=1)
    with pytest.raises(UncacheableError, match="an output was not traced"):
        traced(tree, *USUAL, diagnostics=b'{"$message_type":"artifact","artifact":"deps/old","emit":"link"}\n')
    with pytest.raises(UncacheableError, match="the clock"):
        traced(write(tree, {"source": "print *, __DATE__"}), *USUAL, kind=Gfortran)


def test_a_key_has_every_variable_but_those_that_vary_by_themselves():
    def key(**env):
        return Rustc("/project", ["rustc"], env).key("toolchain")

    assert key() == key(SOURCE_DATE_EPOCH="2", CARGO_MAKEFLAGS="-j9") != key(ANYTHING="")


@pytest.mark.parametrize("word", ["-", "/dev/stdin", "incremental=/project/target", "-Ctarget-cpu=native"])
def test_some_arguments_rule_out_the_cache_even_from_a_file(tree, word):
    write(tree, {"plain": "lib.rs\n", "listed.txt": f"lib.rs\n{word}\n"})
    assert Rustc(str(tree), ["rustc", "@plain"], {}).is_cacheable
    assert not Rustc(str(tree), ["rustc", word], {}).is_cacheable
    assert not Rustc(str(tree), ["rustc", "@listed.txt"], {}).is_cacheable


words = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=8)


@settings(max_examples=30)
@given(argv=st.lists(words, min_size=1, max_size=4), env=st.dictionaries(st.sampled_from(["A", "b-c"]), words))
def test_a_command_is_read_as_the_wrapper_wrote_it(tmp_path_factory, argv, env):
    parts = ["rust", "/project", str(len(argv)), *argv, *(f"{name}={value}" for name, value in env.items())]
    (file := tmp_path_factory.getbasetemp() / "command").write_bytes("".join(f"{part}\0" for part in parts).encode())
    assert read_command(file) == Rustc("/project", argv, env)


@settings(max_examples=30)
@given(choice=st.integers(0, 2), position=st.integers(0, 999), truncates=st.booleans())
def test_a_damaged_file_gives_a_miss_and_leaves_nothing_behind(tmp_path_factory, choice, position, truncates):
    folder = write(tmp_path_factory.mktemp("store"), {"tree/a": "first", "tree/b": "second"})
    store, outputs = Store(folder / "cache"), sorted((folder / "tree").iterdir())
    store.add(KEY, {}, map(str, outputs))
    for path in outputs:
        path.unlink()
    assert store.restore(*store.results(KEY))
    assert [path.read_text() for path in outputs] == ["first", "second"]
    for path in outputs:
        path.unlink()

    content = bytearray((damaged := sorted(folder.glob("cache/?/?/*"))[choice]).read_bytes())
    content[position % len(content)] ^= 1
    damaged.write_bytes(content[: position % len(content)] if truncates else content)
    assert not any(map(store.restore, store.results(KEY)))
    assert list((folder / "tree").iterdir()) == []
