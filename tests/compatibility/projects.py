"""The tiny projects that a release is recorded with. The tests use the stored copies, so a change here breaks none.

Each function fills `sources` with what a server must offer, and returns the options for `wheelyard build` of app.git.
All compile with -g, which writes the compiler's flags and the build's paths into the wheel.
"""

import hashlib

from compatibility.locks import OWN_IMAGE
from support.projects import (
    c_project,
    commit,
    compiling_project,
    git,
    link_submodule,
    make_tar,
    make_wheel,
    scripted_project,
    write,
)

BRANCH = "feature/faster"

_KERNEL = """
__global__ void fill(int *values) { values[threadIdx.x] = ANSWER; }
extern "C" void launch(int *values) { fill<<<1, 32>>>(values); }
"""
_CMAKE_LISTS = """
    cmake_minimum_required(VERSION 3.20)
    project(demo C)
    add_library(demo SHARED demo.c ../vendor/library/library.c)
    target_include_directories(demo PRIVATE ../vendor)
    target_compile_definitions(demo PRIVATE GREETING="${GREETING}")
    add_custom_target(wheel
        COMMAND mkdir -p dist
        COMMAND python -c "import backend; backend.build_wheel('dist')"
        WORKING_DIRECTORY ${CMAKE_SOURCE_DIR} VERBATIM)
"""
_PATCH = """\
--- a/python/demo.c
+++ b/python/demo.c
@@ -1,3 +1,3 @@
 #include "answer.h"
-const char *state = "as committed";
+const char *state = "patched";
 const char *greeting = GREETING; int answer(void) { return ANSWER + OFFSET; }
"""
_RECIPE_WITH_MANY_KEYS = """
package-dir = "python"
requires-python = ">=3.9"
wheels = "dist/*.whl"
before-build = "export EXPORTED=by-before-build"
cflags = ["-g", "-O1", "-DOFFSET=2"]
cxxflags = ["-fno-rtti"]
ldflags = ["-Wl,-z,now"]
patches = ["state.patch"]
memory-per-job = "256MiB"
needs.tools = ["cmake"]
repair.exclude = ["libabsent*"]
env.PLACES = "{python} {python_executable} {python_include} {python_library} {project} {package}"
cmake = { defines = { GREETING = "hello {python}" }, targets = ["demo", "wheel"], build-dir = "out" }
test = { command = "python -c 'import demo; print(42)'", expect = "42" }
"""


def _store_repository(repository, sources):
    git(repository, "bundle", "create", "--quiet", sources / f"{repository.name}.bundle", "--all")


def _commit_and_store(repository, sources):
    commit(repository)
    _store_repository(repository, sources)


def branch(scratch, sources, url):
    """A branch past an annotated tag, with a submodule that has one of its own. The tag v1.0 and `broken` build too."""
    inner = commit(write(scratch / "inner", {"inner.h": "#define INNER 40\n"}))
    commit(write(scratch / "outer", {"outer.h": '#include "inner/inner.h"\n#define OUTER (INNER + 2)\n'}))
    outer = link_submodule(scratch / "outer", "inner", "../inner.git", inner)
    git(scratch / "outer", "tag", "-a", "v3", "-m", "Three")
    app = c_project(
        scratch / "app",
        extra_c='#include "outer/outer.h"\nconst char *described = DESCRIBED, *built = __DATE__ " " __FILE__;',
        answer="OUTER",
        before="import subprocess\ndescribed = subprocess.check_output(['git', 'describe'], text=True).strip()",
        options="extra_compile_args=['-g'], define_macros=[('DESCRIBED', '\"%s\"' % described)]",
    )
    commit(app)
    link_submodule(app, "outer", "../outer.git", outer)
    git(app, "tag", "-a", "v1.0", "-m", "One")
    git(app, "switch", "--quiet", "--create", "broken")
    commit(write(app, {"module.c": "#include <absent.h>\n"}), "Break it", date="2024-05-02T12:00:00Z")
    git(app, "switch", "--quiet", "--create", BRANCH, "main")
    commit(write(app, {"NEWS": "Faster.\n"}), "Make it faster", date="2024-05-03T12:00:00Z")
    git(app, "switch", "--quiet", "main")
    for name in ("inner", "outer", "app"):
        _store_repository(scratch / name, sources)
    return ["--ref", BRANCH]


def cuda(scratch, sources, url):
    # Compiled and linked apart, as build systems do. In one step, nvcc writes its process id into the library.
    script = """
        subprocess.run(["nvcc", "-c", "-Xcompiler=-fPIC", "kernel.cu", "-o", "kernel.o"], check=True)
        subprocess.run(["nvcc", "-shared", "kernel.o", "-o", "libkernel.so"], check=True)
        files["libkernel.so"] = pathlib.Path("libkernel.so").read_bytes()
        compile("libhost.so", "int answer(void) { return 42; }", "-g")
    """
    recipe = '[gpu]\narchitectures = ["80"]\nnvccflags = ["-DANSWER=42"]\n'
    app = compiling_project(scratch / "app", script, recipe=recipe)
    _commit_and_store(write(app, {"kernel.cu": _KERNEL}), sources)
    return ["--gpu"]


def windows(scratch, sources, url):
    app = c_project(scratch / "app", extra_c="const char *file = __FILE__;")
    _commit_and_store(write(app, {"wheelyard.toml": 'cflags = ["-g", "-frecord-gcc-switches"]\n'}), sources)
    return ["--platform", "win_amd64"]


def downloads(scratch, sources, url):
    """CMake, a patch, a plain download and an unpacked one, and as many other recipe keys as cost nothing."""
    script = """
        files["libdemo.so"] = open("out/libdemo.so", "rb").read()
        files["demo.py"] = "seen = %r" % [os.environ["PLACES"], os.environ["EXPORTED"]]
        tag = "py3-none-linux_x86_64"
    """
    code = "".join(line[1:] for line in _PATCH.splitlines(keepends=True)[3:] if not line.startswith("+"))
    write(scripted_project(scratch / "app/python", script), {"CMakeLists.txt": _CMAKE_LISTS, "demo.c": code})
    (scratch / "app/state.patch").write_text(_PATCH)
    _commit_and_store(scratch / "app", sources)
    write(sources, {"answer.h": "#define ANSWER 40\n"})
    make_tar(sources / "library-1.0.tar", {"library-1.0/library.c": "const char *library = __FILE__;\n"})

    recipe = _RECIPE_WITH_MANY_KEYS
    for name, place in (
        ("answer.h", 'path = "vendor/answer.h"'),
        ("library-1.0.tar", 'path = "vendor/library"\nunpack = true'),
    ):
        sha256 = hashlib.sha256((sources / name).read_bytes()).hexdigest()
        recipe += f'[[downloads]]\nurl = "{url}/{name}"\nsha256 = "{sha256}"\n{place}\n'
    return ["--recipe", write(scratch, {"recipe.toml": recipe}) / "recipe.toml"]


def own_image(scratch, sources, url):
    _commit_and_store(c_project(scratch / "app", options="extra_compile_args=['-g']"), sources)
    return ["--recipe", write(scratch, {"recipe.toml": f'image = "{OWN_IMAGE}"\n'}) / "recipe.toml"]


def source_built_requirement(scratch, sources, url):
    """`tool` has only an sdist, and needs `helper` to build. The library that it compiles goes into the wheel too."""
    make_wheel(sources / "simple/helper", "helper", "1.0")
    script = "import helper\ncompile('libtool.so', 'const char *helper = \"%s\";' % helper.version, '-g')\n"
    tool = compiling_project(scratch / "tool", script, name="tool", requires=["helper"])
    (sources / "simple/tool").mkdir()
    members = {f"tool-1.0/{path.name}": path.read_text() for path in sorted(tool.iterdir())}
    make_tar(sources / "simple/tool/tool-1.0.tar", members)
    script = """
        import tool
        files["libtool.so"] = pathlib.Path(tool.__file__).with_name("libtool.so").read_bytes()
        compile("libdemo.so", "int answer(void) { return 42; }", "-g")
    """
    _commit_and_store(compiling_project(scratch / "app", script, requires=["tool"]), sources)
    return []


def layouts(scratch, sources, url):
    """Each of these files is changed or moved by the repair."""
    script = """
        parallel = "int omp_get_max_threads(void); int core(void) { return omp_get_max_threads(); }"
        compile("pkg/libs/libcore.so", parallel, "-g", "-fopenmp", "-Wl,--enable-new-dtags,-rpath,$ORIGIN/../../../..")
        compile("pkg/libuser.so", "int core(void); int use(void) { return core(); }", "-g", "-L.", "-lcore")
        compile("demo-1.0.data/platlib/pkg/libplat.so", "int unused;", "-g", "-Wl,-rpath,/env/lib:$ORIGIN")
        compile("demo-1.0.data/scripts/tool", parallel, "-g", "-fopenmp")
    """
    _commit_and_store(compiling_project(scratch / "app", script), sources)
    return []


BY_KIND = {
    "branch": branch,
    "downloads": downloads,
    "source-built-requirement": source_built_requirement,
    "own-image": own_image,
    "layouts": layouts,
    "windows": windows,
    "cuda": cuda,
}
