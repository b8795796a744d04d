"""Projects that fail in the sandbox, each in its own way, and none in a way that preflight can see."""

from dataclasses import dataclass, field

from support.projects import C_MODULE, compiling_project, scripted_project, write

# Writes a wheel, so that a mended project passes.
_PACK = "add_custom_target(wheel ALL ${Python_EXECUTABLE} -c \"import backend; backend.build_wheel('.')\" VERBATIM\n"
_PACK += "  WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})\n"


@dataclass
class Failing:
    cause: str
    subject: str | None
    make: object
    mended: bool = False
    options: list = field(default_factory=list)


def compiling(code, *flags, before="", recipe=None, **options):
    script = f"{before}\ncompile('libdemo.so', {code!r}, *{flags!r}, **{options!r})"
    return lambda folder: compiling_project(folder, script, recipe=recipe)


def running(command, recipe=None, requires=(), **files):
    script = f"subprocess.run({command!r}, shell=True, check=True)"
    return lambda folder: write(scripted_project(folder, script, recipe=recipe, requires=requires), files)


def scripted(script, **options):
    return lambda folder: scripted_project(folder, script, **options)


def cmake(text, languages="NONE", recipe="", **files):
    top = f"cmake_minimum_required(VERSION 3.18)\nproject(demo {languages})\nif(UNIX)\n{text}\nendif()\n{_PACK}"
    return lambda folder: write(scripted_project(folder, recipe=f"{recipe}\n[cmake]"), {"CMakeLists.txt": top, **files})


def setuptools(before="", extra_c="", options="", suffix="c", recipe=None):
    setup = f"from setuptools import Extension, setup\n{before}\n"
    setup += f"setup(name='demo', version='1', ext_modules=list([Extension('demo', ['demo.{suffix}'], {options})]))\n"
    files = {"setup.py": setup, f"demo.{suffix}": C_MODULE.format(name="demo", answer=1, extra=extra_c)}
    return lambda folder: write(folder, files | ({"wheelyard.toml": recipe} if recipe else {}))


def meson(line):
    return running("meson setup build", requires=["meson"], **{"meson.build": f"project('demo', 'c')\n{line}\n"})


_PARALLEL = {f"part{n}.c": f"int part{n}(void) {{ int unused; return {n}; }}\n" for n in range(8)}
_PARALLEL["part3.c"] = "int part3(void) { return missing_total; }\n"
_OLD = {"old/CMakeLists.txt": "cmake_minimum_required(VERSION 2.8)\n"}
_SCM = "from setuptools_scm import get_version; get_version()"
_GPU = ["--gpu"]

FAILING = {
    "header": Failing("missing-header", "yaml.h", setuptools(extra_c="#include <yaml.h>"), mended=True),
    "library": Failing("missing-library", "yaml", compiling("int a;", "-lyaml"), mended=True),
    "tool-in-make": Failing("missing-tool", "m4", running("make", Makefile="all:\n\tm4 --version\n"), mended=True),
    "tool-in-python": Failing("missing-tool", "gperf", scripted("subprocess.call(['gperf', '-v'])"), mended=True),
    "cmake-tool": Failing("missing-tool", "swig", cmake("find_package(SWIG REQUIRED)"), mended=True),
    "cmake-library": Failing("missing-library", "gsl", cmake("find_package(GSL REQUIRED)", "C"), mended=True),
    "pkg-config": Failing(
        "missing-library",
        "yaml-0.1",
        cmake("find_package(PkgConfig)\npkg_check_modules(Y REQUIRED yaml-0.1)"),
        mended=True,
    ),
    "cmake-policy": Failing("cmake-policy-removed", "cmake", cmake("add_subdirectory(old)", **_OLD), mended=True),
    "cmake-too-old": Failing(
        "cmake-too-old",
        "cmake",
        cmake("cmake_minimum_required(VERSION 4.0)", recipe="packages = ['cmake<4']"),
        mended=True,
    ),
    "module": Failing("missing-python-module", "six", setuptools("if True:\n    import six"), mended=True),
    "werror": Failing(
        "compile-error", "unused-variable", compiling("void f(void) { int n; }", "-Wall", "-Werror"), mended=True
    ),
    "cstdint": Failing("compile-error", "uint8_t", compiling("uint8_t byte;", compiler="g++"), mended=True),
    "no-pic": Failing(
        "link-error",
        "a.o",
        running("echo 'int n; int f(void) { return n; }' | gcc -fno-pic -xc -c - -o a.o && gcc -shared a.o -o a.so"),
        mended=True,
    ),
    "twice-defined": Failing(
        "link-error", "count", running("gcc -fPIC -shared a.c b.c", **dict.fromkeys(("a.c", "b.c"), "int count;")), True
    ),
    "old-gcc": Failing(
        "compiler-too-old", "gcc", compiling("int a;", "-std=c++20", compiler="g++", recipe="gcc = 8"), True
    ),
    "executable-stack": Failing(
        "elf-not-loadable", "executable-stack", compiling("int a;", "-Wl,-z,execstack"), mended=True
    ),
    "test-tool": Failing(
        "missing-python-module", "pytest", scripted("", recipe="test.command = 'python -m pytest --version'"), True
    ),
    "parallel": Failing(
        "compile-error",
        "missing_total",
        cmake(f"add_compile_options(-Wall)\nadd_library(parts {' '.join(_PARALLEL)})", "C", **_PARALLEL),
    ),
    "optional-extension": Failing(
        "compile-error",
        "ob_digit",
        setuptools(extra_c="int f(PyLongObject *n) { return n->ob_digit[0]; }", options="optional=True"),
    ),
    "undefined-reference": Failing(
        "link-error", "nowhere", compiling("int nowhere(); int f() { return nowhere(); }", "-Wl,--no-undefined")
    ),
    "undefined-symbol": Failing(
        "undefined-symbol", "nowhere", setuptools(extra_c="extern int nowhere; int *place = &nowhere;")
    ),
    "submodule": Failing("missing-submodule", "extern/fmt", cmake("add_subdirectory(extern/fmt)")),
    "makefile": Failing("makefile-syntax", "Makefile:2", running("make", Makefile="all:\n    echo built\n")),
    "ninja": Failing(
        "missing-file", "table.c", running("ninja", **{"build.ninja": "rule cc\n command = cc\nbuild a: cc table.c\n"})
    ),
    "meson-program": Failing("missing-tool", "ragel", meson("find_program('ragel')")),
    "meson-dependency": Failing("missing-library", "libsodium", meson("dependency('libsodium')")),
    "rust": Failing("rust-missing", "rustc", running("cargo build")),
    "git-clone": Failing("network", "git.example.invalid", running("git clone https://git.example.invalid/dep.git")),
    "version": Failing("no-version-from-git", "setuptools-scm", scripted(_SCM, requires=["setuptools-scm"])),
    "python-2": Failing("wrong-python", "python", running("python old.py", **{"old.py": "print 'built'\n"})),
    "cmake-python": Failing("wrong-python", "python", cmake("find_package(Python 3.99 REQUIRED)")),
    "not-executable": Failing("permission-denied", "./gen.sh", running("./gen.sh", **{"gen.sh": "true\n"})),
    "unbundled": Failing(
        "missing-library",
        "libgone.so",
        compiling("int a;", "-Wl,--no-as-needed", "-L.", "-lgone", before="compile('libgone.so', ''); files.clear()"),
    ),
    "crash": Failing("crash", None, scripted("files['demo.py'] = 'import ctypes; ctypes.string_at(0)'")),
    "memory": Failing(
        "out-of-memory", None, running("ulimit -v 60000; echo '#include <regex>' | g++ -xc++ -c - -o a.o")
    ),
    "cuda-architecture": Failing(
        "cuda-arch-unsupported", "sm_20", compiling("int a;", "-arch=sm_20", compiler="nvcc"), options=_GPU
    ),
    "nccl": Failing(
        "missing-header",
        "nccl.h",
        compiling("#include <nccl.h>\n__global__ void f() {}", compiler="nvcc", recipe="gpu.architectures = '90'"),
        mended=True,
        options=_GPU,
    ),
    "unknown": Failing("unknown", None, scripted("raise RuntimeError('the flux table is stale')")),
}
