"""One request for four Pythons, each of which gets a wheel of its own: a thin module over a C++ library."""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

import httpx

from benchmarks.measuring import Row, say, service, timed
from benchmarks.peer import Peer
from wheelyard.workers.lock.reading import read_lock

_PYTHONS = ("3.11", "3.12", "3.13", "3.14")
_PARTS = 24
_TEST = "python -c 'import words; assert words.count()'"
_PYPROJECT = """
[build-system]
requires = ["scikit-build-core"]
build-backend = "scikit_build_core.build"
[project]
name = "words"
version = "1"
"""
# As in many projects, the library's files get Python's include folder too.
_CMAKE_LISTS = """
cmake_minimum_required(VERSION 3.20)
project(words CXX)
find_package(Python COMPONENTS Interpreter Development.Module REQUIRED)
file(GLOB parts library/*.cpp)
python_add_library(words MODULE module.cpp ${parts} WITH_SOABI)
install(TARGETS words DESTINATION .)
"""
# About three seconds of compiling.
_PART = """
#include <map>
#include <regex>
#include <string>
long count_NUMBER(const std::string &text) {
    std::map<std::string, long> counts;
    const std::regex word("[a-z]{1,NUMBER}");
    for (std::sregex_iterator found(text.begin(), text.end(), word), end; found != end; ++found) counts[found->str()]++;
    return counts.size();
}
"""
_MODULE = """
#include <Python.h>
#include <string>
DECLARATIONS
static PyObject *count(PyObject *, PyObject *) { return PyLong_FromLong(CALLS); }
static PyMethodDef methods[] = {{"count", count, METH_NOARGS, nullptr}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "words", nullptr, 0, methods};
PyMODINIT_FUNC PyInit_words() { return PyModuleDef_Init(&module); }
"""


def _write_project(folder: Path) -> None:
    numbers = range(1, _PARTS + 1)
    module = _MODULE.replace("DECLARATIONS", "\n".join(f"long count_{n}(const std::string &);" for n in numbers))
    module = module.replace("CALLS", " + ".join(f'count_{n}("some words")' for n in numbers))
    files = {"pyproject.toml": _PYPROJECT, "CMakeLists.txt": _CMAKE_LISTS, "module.cpp": module}
    files |= {f"library/part_{n}.cpp": _PART.replace("NUMBER", str(n)) for n in numbers}
    (folder / "library").mkdir(parents=True)
    for name, text in files.items():
        (folder / name).write_text(text)


def matrix(root: Path, rounds: int) -> Iterator[Row]:
    _write_project(source := root / "source")
    with service(root / "data") as ours:
        ours.add_project("words", source, f'test.command = "{_TEST}"')
        first = ours.build("words", _PYTHONS)[0]
        peer = Peer(root / "peer", read_lock(httpx.get(first.wheels[0].lock_url).content, "The lock"))

        def cold(round_number: int) -> None:
            shutil.rmtree(ours.data / "compiler-caches")
            (source / "round.txt").write_text(str(round_number))
            say(f"From the cache: {', '.join(str(each.compiler_cache) for each in ours.build('words', _PYTHONS))}")

        try:
            options = {"CIBW_BUILD": peer.add_pythons(_PYTHONS), "CIBW_TEST_COMMAND": _TEST}
            runs = [(timed(partial(cold, n)), timed(partial(peer.build, source, options))) for n in range(rounds)]
        finally:
            peer.remove_image()
    ours_seconds, theirs = map(median, zip(*runs, strict=True))
    yield Row("A module over a C++ library on four Pythons, compiler cache empty", ours_seconds, theirs, 0.4)
