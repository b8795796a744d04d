import gzip
import io
import json
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.commands import ROOT
from support.failing import FAILING
from wheelyard.core.errors import InputError
from wheelyard.core.targets import Target
from wheelyard.recipes.plans import make_plan
from wheelyard.recipes.reading import parse_recipe
from wheelyard.workers.diagnosis.fixes import diagnosis_of
from wheelyard.workers.diagnosis.languages import in_english
from wheelyard.workers.diagnosis.rulebook import read_data, rules
from wheelyard.workers.diagnosis.scanning import first_error
from wheelyard.workers.diagnosis.text import read_log

LOGS = sorted((ROOT / "tests/logs").glob("*.log"))

# Lines that look like errors, but that successful builds print.
HARMLESS = (
    """\
-- Looking for pthread_create in pthreads - not found
-- Could NOT find Doxygen (missing: DOXYGEN_EXECUTABLE)
CMake Warning at cmake/docs.cmake:3 (message):
  sphinx not found, so there will be no manual
-- Configuring done (0.4s)
fatal: not a git repository (or any of the parent directories): .git
_configtest.c:1:10: fatal error: xlocale.h: No such file or directory
/tmp/tmpk3/probe.c:2:10: fatal error: linux/ethtool.h: No such file or directory
running build_ext
src/error.c:12:5: warning: unused variable 'error' [-Wunused-variable]
   12 |     int error; /* error: cannot find -lfoo */
make[1]: [Makefile:9: clean] Error 1 (ignored)
""".splitlines()
    + [f"[{n:3}%] Building C object src/error_{n}.c.o" for n in range(20)]
)


def explain(content):
    sighting = first_error(read_log(io.BytesIO(content if isinstance(content, bytes) else content.encode())))
    return sighting and diagnosis_of(sighting)


@pytest.mark.parametrize("rule", rules(), ids=lambda rule: rule.example[-40:])
def test_each_rules_example_is_matched_by_that_rule(rule):
    lines = [*HARMLESS, *rule.example.split("\n"), "[ 90%] Built target other", "make: *** [all] Error 2"]
    sighting = first_error(lines)
    found = diagnosis_of(sighting)
    assert sighting.rule == rule
    assert found.cause == rule.cause
    assert found.subject == rule.gives
    assert found.line == len(HARMLESS) + 1
    assert "renam" not in found.fix.lower()


def test_a_successful_build_gets_no_diagnosis():
    assert explain("\n".join([*HARMLESS, "Successfully built demo"])) is None
    retried = (
        "curl: (28) Connection timed out\nerror: Failed to download https://example.org/a\nSuccessfully built demo"
    )
    assert explain("error: command 'gcc' failed: No such file or directory\nSuccessfully built demo") is None
    assert explain(retried) is explain("") is None


STAMPS = ["2026-01-15T09:30:00.1234567Z ", "[09:30:00] ", "#14 2.104 ", "2026-01-15T09:30:00.1Z 01O ", "      "]


@pytest.mark.parametrize(
    "line",
    [
        "build (ubuntu-latest)\tBuild wheels\t2026-01-15T09:30:00.1234567Z {}",
        "build\t15-Jan-2026 09:30:00\t{}",
        "Jan  5 09:30:00 runner pip[123]: {}",
        "Jan 15 09:30:00 {}",
        "[Container] 2026/01/15 09:30:00.123 {}",
        "2026-01-15T09:30:00.123456789Z stderr F {}",
        "[09:30:00]W:\t [Step 1/2] {}",
        "\x1b_bk;t=1768469400000\x07{}",
        "^[[31m{}^[[0m",
        "\u241b[1;31m{}\u241b[0m",
    ],
)
def test_a_log_from_any_ci_gets_the_diagnosis_of_the_plain_one(line):
    text = (ROOT / "tests/logs/cmake-library.log").read_text()
    assert explain("\n".join(map(line.format, text.splitlines()))) == explain(text)


def test_a_compressed_log_is_refused_as_such():
    with pytest.raises(InputError, match="compressed"):
        explain(gzip.compress(b"ld: cannot find -lz"))


@pytest.mark.parametrize("path", LOGS, ids=lambda path: path.stem)
def test_a_captured_log_gets_its_cause_however_it_was_saved(path):
    case, text = FAILING[path.stem], path.read_text()
    plain = explain(text)
    assert plain.cause == case.cause
    assert plain.subject == case.subject
    stamp = STAMPS[len(text) % len(STAMPS)]
    dressed = "".join(f"{stamp}\x1b[1;31m{line}\x1b[0m\r\n" for line in text.splitlines())
    assert explain(dressed.encode(["utf-16", "utf-16-be", "gbk", "utf-8-sig"][len(text) % 4], "replace")) == plain


@pytest.mark.parametrize(
    ("log", "cause", "subject"),
    [
        ("'cmake' 不是内部或外部命令，也不是可运行的程序".encode("gbk"), "missing-tool", "cmake"),  # noqa: RUF001
        (r"C:\a\b.c(3): fatal error C1083: Cannot open include file: 'zlib.h': No such", "missing-header", "zlib.h"),
        ("a.c:1:10: fatal error: 'ffi.h' file not found", "missing-header", "ffi.h"),
        ("a.c(3): fatal error C1083: Cannot open\n include file: 'zlib.h': No such", "missing-header", "zlib.h"),
        ("a.cpp : fatal error C1083: Cannot open compiler generated file: '': Invalid argument", "path-too-long", None),
        ("[DEBUG   ] ld: library not found for -lgsl", "missing-library", "gsl"),
        ("configure.ac:4: error: Autoconf version 2.71 or higher is required", "missing-tool", "autoconf"),
        ("Makefile.am:9: error: HAVE_FERN does not appear in AM_CONDITIONAL", "configure-error", None),
        ("9:05:00 PM:   ld: cannot find -lgsl", "missing-library", "gsl"),
        ("g++: error: Release: No such file or directory", "missing-file", "Release"),
        ("ld: cannot find /usr/lib/libz.so: No such file or directory", "missing-library", "libz.so"),
        ("configure: error: boost::regex is required", "missing-library", "boost"),
        ('Error: the variable "JAVA_HOME" must be set', "missing-tool", "java"),
        ("Giving up\nCommand python setup.py egg_info failed with error code 1 in /tmp/a", "unknown", None),
        ("ld:\xa0cannot find\xa0-lz", "missing-library", "z"),
        ("ld.lld: error: unable to find library -lgsl", "missing-library", "gsl"),
        ("/usr/bin/ld: 找不到 -lopenblas".encode("gbk"), "missing-library", "openblas"),
        ("/usr/bin/ld: 找不到 -lgsl\n正在编译".encode("gbk")[:-1], "missing-library", "gsl"),  # cut off in a character
        ('k.cu(9): error: identifier "warp" is undefined', "compile-error", "warp"),
        ("ImportError: libcublas.so.12: cannot open shared object file", "missing-library", "libcublas.so.12"),
        (
            "No solution found when resolving dependencies:\nBecause core was not found",
            "unsatisfiable-requirements",
            "core",
        ),
        ("[ 10%] Building CXX object b.oa.cc:3:5: error: 'foo' was not declared", "compile-error", "foo"),
        ("ModuleNotFoundError: No module named 'sphinx'\nno docs\nld: cannot find -lz", "missing-library", "z"),
        ("Configuring\nthe flux table must be rebuilt\nmake: *** [Makefile:2: all] Error 1", "unknown", None),
        (
            "a.s:90: Error: no such instruction\nc++: fatal error: Killed signal terminated program cc1plus",
            "out-of-memory",
            None,
        ),
        (
            "sh: swig: command not found\nmake: *** [wrap.h] Error 127\na.c:1:9: fatal error: wrap.h: No such file",
            "missing-tool",
            "swig",
        ),
        (
            "KeyError: 'CUDA'\n\nDuring handling of the above exception, another exception occurred:\n"
            "OSError: CUDA_HOME environment variable is not set.",
            "missing-tool",
            "nvcc",
        ),
    ],
)
def test_other_tools_and_languages(log, cause, subject):
    assert explain(log).cause == cause
    assert explain(log).subject == subject


@pytest.mark.parametrize(
    ("log", "cause", "subject"),
    [
        ("a.c:1:9: schwerwiegender Fehler: zlib.h: Datei oder Verzeichnis nicht gefunden", "missing-header", "zlib.h"),
        ("/usr/bin/ld: -lz kann nicht gefunden werden", "missing-library", "z"),
        ("ld : a.o : dans la fonction « main » :\na.c:(.text+0x5) : référence indéfinie vers « f »", "link-error", "f"),
        ("make: *** Нет правила для сборки цели «a.c», требуемой для «a.o».  Останов.", "missing-file", "a.c"),
        ("bash: 行 1: swig: コマンドが見つかりません\nmake: *** [all] エラー 127", "missing-tool", "swig"),
        ("致命错误：无法访问 'https://git.example.org/a/'：连接超时", "network", "git.example.org"),  # noqa: RUF001
        ("a.c(3): fatal error C1083: 포함 파일을 열 수 없습니다. 'io.h': No such file", "missing-header", "io.h"),
        ("make: *** [Makefile:2: big.o] Errore 137", "out-of-memory", None),
    ],
)
def test_a_translated_message_is_understood_and_shown_as_it_was(log, cause, subject):
    found = explain(log)
    assert (found.cause, found.subject) == (cause, subject)
    assert found.error in log


@pytest.mark.parametrize(
    "line",
    [
        "curl: (18) transfer closed with 1 bytes remaining to read",
        "urllib.error.HTTPError: HTTP Error 403: Forbidden",
        "OSError: Tunnel connection failed: 403 Forbidden",
        "ERROR 403: Forbidden.\nmake: *** [dep] Error 8",
        "error: failed to get successful HTTP response from `https://files.test/a`, got 403",
        'CMake Error at CMakeLists.txt:3 (message):\n  22;"HTTP response code said error"',
        "error: demo did not build a wheel. The build asked for https://files.test/a, and no host is allowed.",
    ],
)
def test_what_a_tool_says_of_a_proxy_s_refusal_is_a_failed_download(line):
    found = explain(f"Fetching https://files.test/a\n{line}")
    assert (found.cause, found.subject) == ("network", "files.test")


def test_every_translation_becomes_its_english_message():
    for english, translations in read_data("languages.toml").items():
        for each in translations:
            assert in_english(f"tool: {each.replace('{}', 'name')}") == f"tool: {english.replace('{}', 'name')}"


GIVING_UP = "CMake Error at CMakeLists.txt:9 (message):\n  Giving up.\n"
FOUND = "-- Found Threads: TRUE\n-- Found BZip2: /usr/lib/libbz2.so\n"
EXITED = "\nERROR Backend subprocess exited when trying to invoke build_wheel"


@pytest.mark.parametrize(
    ("log", "packages"),
    [
        ("-- Could not find FFTW\n" + GIVING_UP, ["fftw"]),
        ("-- Could NOT find GSL\n" + FOUND + GIVING_UP.replace("Giving up", "GSL is not optional here"), ["gsl"]),
        ("The header or library files could not be found for jpeg, sorry." + EXITED, ["libjpeg-turbo"]),
        ("SWIG is not installed!\n" + "Here is advice.\n" * 20 + EXITED, ["swig"]),
        ("Error: Make sure the zlib and zstd development packages are installed.", ["zlib", "zstd"]),
        ("setup.NotFoundError: no lapack/blas resources found", ["openblas"]),
        ("meson.build:9:4: ERROR: Problem encountered: No BLAS library detected!", ["openblas"]),
        ("CMake Error at a.cmake:6 (message):\n  A required library with LAPACK API not found.", ["openblas"]),
        ("checking for gmp.h... configure: error: cannot build without libgmp", ["gmp"]),
        ("missing: line 81: aclocal-1.15: command not found\nmake: *** [aclocal.m4] Error 127", ["automake"]),
        (
            "Command 'pkg-config --exists libffi' returned non-zero exit status 1.\n"
            "Command 'pkg-config --exists ffi-fork' returned non-zero exit status 1.\n"
            "Traceback (most recent call last):\nException: Can not find valid pkg-config name.",
            ["libffi"],
        ),
        ("warning: a-sys@0.1.0: a.c:1:10: fatal error: zlib.h: No such file or directory", ["zlib"]),
        ("error: linking with `cc` failed: exit status: 1\n  = note: /usr/bin/ld: cannot find -lz", ["zlib"]),
        ("thread 'main' (7) panicked at build.rs:9:1:\nNASM command not found! Build cannot continue.", ["nasm"]),
        ("sh: 1: mecab-config: not found\nTraceback (most recent call last):\nIndexError: list index", ["mecab"]),
        ("GSL version 1.9 is installed, but we need 2.4." + EXITED, ["gsl"]),
        ("RuntimeError: Unable to determine HDF5 version", ["hdf5"]),
        ("RuntimeError: building requires at least fftw 3.3", ["fftw"]),
        ("configure: error: Can't find or link to the zstd library.", ["zstd"]),
        ("ld: cannot find -liomp5", ["llvm-openmp"]),
        ("git-lfs filter-process: git-lfs: command not found\nfatal: the remote end hung up", ["git-lfs"]),
    ],
)
def test_a_projects_own_words_lead_to_the_packages_that_it_lacks(log, packages):
    assert tomllib.loads(explain(log).recipe) == {"packages": packages}


def test_mkl_is_named_in_the_advice_and_left_out_of_the_lines_that_are_applied():
    diagnosis = explain("/usr/bin/ld: cannot find -lmkl_rt")
    assert "mkl-devel" in diagnosis.fix
    assert diagnosis.recipe is None


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ("-- Could NOT find Doxygen\n" + FOUND + GIVING_UP, "cmake-error"),
        (
            "zlib not found, using our copy\nTraceback (most recent call last):\nKeyError: 'HOME'",
            "python-error",
        ),
        ("RuntimeError: Unable to find version string.", "unknown"),
        ("RuntimeError: File not found", "unknown"),
        ("RuntimeError: a POSIX system is required", "unknown"),
        ("RuntimeError: Could not find the frobnitz library", "missing-library"),
    ],
)
def test_no_package_is_offered_for_an_optional_part_an_ordinary_word_or_an_unknown_name(log, cause):
    found = explain(log)
    assert found.cause == cause
    assert found.recipe is None


@pytest.mark.parametrize(
    "log",
    [
        "checking for yasm... no\nOpenMP not found\nconfig.status: creating Makefile",
        "a.c:1:1: Warnung: unbenutzte Variable\nmake: [Makefile:9: clean] Fehler 1 (ignoriert)",
        "sh: svnversion: not found\n" + "writing a file\n" * 5,
        "wrap.i:3: Warning 401: Nothing known about base class\na.proto:4:1: warning: Import b.proto is unused.",
        "WARNING: Error parsing dependencies of fern: Expected a comma\nwarning: error: a stale cache was removed",
        "parser.y:12:5:   required from here\nparser.y:40:1: warning: unused variable",
        "-- Could NOT find OpenMP_C (missing: OpenMP_C_FLAGS)\n-- Configuring done",
        "Could not download the manual, skipping it\nUnable to import sphinx, so docs are disabled",
        "DEPRECATION: Python 2.6 is no longer supported by the Python core team\nProcessing ./core.tar.gz",
        "ERROR: pip's dependency resolver does not currently take into account all the packages that are installed.",
    ],
)
def test_a_complaint_without_a_failure_gets_no_diagnosis(log):
    assert explain(log) is None


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ("Collecting core\nNo matching distribution found for core\nCleaning up...", "unsatisfiable-requirements"),
        ("running build_ext\nPlease install SWIG first.", "missing-tool"),
        ("running build_ext\nPROJ must be installed.", "missing-library"),
        ("sh: bc: not found\n" + "expr: syntax error\n" * 5, "missing-tool"),
    ],
)
def test_a_log_that_only_ends_with_a_complaint_is_diagnosed(log, cause):
    assert explain(log).cause == cause


@pytest.mark.parametrize(
    "log",
    [
        "maturin failed\n  Caused by: the leaves are tangled",
        "thread 'main' panicked at '\n\nthe leaves are tangled",
        "fatal: not a git repository: .git\nTraceback (most recent call last):\nRuntimeError: the leaves are tangled",
        "[ERROR] the leaves are tangled\nCleaning up",
        "tools/prune.sh: error: the leaves are tangled\nCleaning up",
    ],
)
def test_an_error_that_no_rule_fits_is_quoted_with_its_reason(log):
    found = explain(log)
    assert found.cause == "unknown"
    assert "tangled" in found.error


def test_a_failed_assertion_is_explained_by_the_message_before_it():
    log = "fatal: not a git repository: .git\nTraceback (most recent call last):\nAssertionError"
    assert explain(log).cause == "no-version-from-git"


def test_versions_that_pip_ignored_are_not_the_cause():
    found = explain(
        "ERROR: Ignored the following versions that require a different python version: 1.2 Requires-Python <3.9\n"
        "ERROR: Could not find a version that satisfies the requirement core==9 (from versions: 1.0)"
    )
    assert (found.cause, found.subject, found.line) == ("unsatisfiable-requirements", "core", 2)


def test_an_old_rust_is_not_offered_a_newer_gcc():
    plan = make_plan(parse_recipe(""), Target("3.12"), None)
    sighting = first_error(["error: package `a v1.0.0` cannot be built because it requires rustc 1.81 or newer"])
    assert diagnosis_of(sighting, plan).recipe is None


def test_any_exception_in_a_test_leaves_the_cause_to_the_builds_error():
    sighting = first_error(["TypeError: f() takes no arguments"])
    assert diagnosis_of(sighting, in_test=True).cause == "unknown"


def test_an_unknown_cause_shows_the_first_error_and_not_the_last_line_of_make():
    found = explain("Configuring\nthe flux table must be rebuilt\nmake[1]: *** [a] Error 1\nmake: *** [all] Error 2")
    assert found.line == 2
    assert found.error == "the flux table must be rebuilt"
    assert found.recipe is None


@given(st.lists(st.sampled_from([r.example.encode() for r in rules()] + [b"\n", b"\r", b"\xff\xfe"]) | st.binary()))
@settings(max_examples=50)
def test_any_bytes_give_a_valid_line_number_and_a_valid_recipe(parts):
    content = b"".join([b"\n", *parts])  # never an archive's first bytes, which are refused
    if found := explain(content):
        assert 1 <= found.line <= content.count(b"\n") + content.count(b"\r") + 1
        parse_recipe(found.recipe or "")


UNDECLARED = "a.c:7:3: error: \u2018solve\u2019 was not declared in this scope"


@pytest.mark.parametrize(
    "before", [b"\xef\xbb\xbf", b"Author: Jos\xe9\n\xff\n", b"x" * (9 << 20) + b"\n"], ids=["bom", "stray", "late"]
)
def test_utf8_is_read_after_a_bom_stray_bytes_or_megabytes_of_ascii(before):
    found = explain(before + UNDECLARED.encode())
    assert found.subject == "solve"
    assert found.error == UNDECLARED


def test_a_windows_1252_log_is_diagnosed():
    log = "C:\\Users\\René\\a.c(3): fatal error C1083: Cannot open include file: 'zlib.h': No such file"
    assert explain(log.encode("cp1252")).subject == "zlib.h"


@pytest.mark.parametrize("log", ["Linking\rld: cannot find -lz\rdone\r", "10%\r50%\r100%\nld: cannot find -lz\n"])
def test_a_carriage_return_ends_a_line_only_in_a_log_without_line_feeds(log):
    found = explain(log)
    assert found.subject == "z"
    assert found.line == 2


@pytest.mark.parametrize(("end", "line"), [("\n", 2), ("\nmore\n", 1)])
def test_an_error_between_carriage_returns_is_found_though_a_line_feed_follows(end, line):
    found = explain(f"Linking\rld: cannot find -lz\rdone{end}")
    assert (found.subject, found.line) == ("z", line)


def test_a_long_line_is_cut_and_still_counted():
    assert explain("x" * 300_000 + "\n/usr/bin/ld: cannot find -lz").line == 2


def test_the_command_prints_json_or_null(wheelyard, tmp_path):
    (tmp_path / "good.log").write_text("Successfully installed demo\n")
    assert wheelyard.run("explain", "good.log", "--json").stdout == "null\n"
    found = json.loads(wheelyard.run("explain", ROOT / "tests/logs/header.log", "--json").stdout)
    assert found["subject"] == "yaml.h"
    assert found["recipe"] == 'packages = ["yaml"]\n'
    assert wheelyard.run("explain", "absent.log").code == 2
