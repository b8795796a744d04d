"""In the order of docs/pitfalls.md."""

import zipfile

import pytest

from support.commands import Wheelyard
from support.cuda import KERNEL
from support.projects import C_MODULE, c_project, commit, compiling_project, scripted_project, write

pytestmark = pytest.mark.sandbox


def built_twice(wheelyard, project, *options):
    first = wheelyard.build(project, *options, jobs=2)
    second = wheelyard.build(project, *options, "--out", "again", jobs=1, data=wheelyard.folder / "other-data")
    assert (first.sha256, second.build["reused"]) == (second.sha256, False)
    return first


@pytest.mark.long
def test_the_compilers_date_and_time_are_the_commits(wheelyard, tmp_path):
    project = c_project(tmp_path / "app", extra_c='const char *stamp = __DATE__ " " __TIME__;')
    commit(project)
    assert b"May  1 2024 12:00:00" in built_twice(wheelyard, project).member("demo.cpython-312-x86_64-linux-gnu.so")


@pytest.mark.parametrize(
    ("backend", "files"),
    [
        (
            '["meson-python"]\nbuild-backend = "mesonpy"',
            {
                "meson.build": """
                    project('demo', 'c')
                    import('python').find_installation(pure: false).extension_module(
                        'demo', 'module.c', c_args: '-g', install: true)
                """
            },
        ),
        (
            '["scikit-build-core"]\nbuild-backend = "scikit_build_core.build"\n'
            "[tool.scikit-build]\ninstall.strip = false",
            {
                "CMakeLists.txt": """
                    cmake_minimum_required(VERSION 3.18)
                    project(demo C)
                    find_package(Python COMPONENTS Interpreter Development.Module)
                    Python_add_library(demo MODULE WITH_SOABI module.c)
                    target_compile_options(demo PRIVATE -g)
                    install(TARGETS demo DESTINATION .)
                """
            },
        ),
    ],
    ids=["meson", "scikit-build-core"],
)
@pytest.mark.long
def test_a_backends_temporary_folder_does_not_vary_the_debug_information(wheelyard, tmp_path, backend, files):
    pyproject = f'[project]\nname = "demo"\nversion = "1.0"\n[build-system]\nrequires = {backend}'
    source = C_MODULE.format(name="demo", answer=1, extra="")
    outcome = built_twice(
        wheelyard, write(tmp_path / "app", {"pyproject.toml": pyproject, "module.c": source, **files})
    )
    assert b".debug_info" in outcome.member("demo.cpython-312-x86_64-linux-gnu.so")
    assert outcome.findings == {}


@pytest.mark.long
def test_an_unsorted_glob_gives_one_link_order_on_one_file_system(wheelyard, tmp_path):
    project = compiling_project(tmp_path / "app", "import glob; compile('libdemo.so', '', *glob.glob('src/*.c'))")
    write(project, {f"src/{name}.c": f"int {name}(void) {{ return 1; }}" for name in ("one", "two", "three", "four")})
    assert b"three" in built_twice(wheelyard, project).member("libdemo.so")


@pytest.mark.long
def test_nvcc_gives_the_same_bytes_in_parallel_and_alone(wheelyard, tmp_path):
    makefile = "libdemo.so: a.o b.o\n\tnvcc -shared $^ -o $@\n%.o: %.cu\n\tnvcc -c -Xcompiler=-fPIC $< -o $@\n"
    script = "subprocess.run(['make'], check=True); files['libdemo.so'] = open('libdemo.so', 'rb').read()"
    project = compiling_project(tmp_path / "app", script, recipe="gpu.architectures = 80")
    # The second has no external symbol, for which nvcc would invent a random one.
    private = "namespace { __global__ void idle() {} struct Start { Start() { idle<<<1, 1>>>(); } } start; }"
    write(project, {"Makefile": makefile, "a.cu": KERNEL, "b.cu": private})
    assert built_twice(wheelyard, project, "--gpu").build["wheels"][0]["architectures"] == ["80"]


def test_the_umask_and_a_commit_from_1970_leave_no_mark_on_the_zip(wheelyard, tmp_path):
    script = (
        "entry = zipfile.ZipInfo('tool.sh'); entry.external_attr = os.stat('tool.sh').st_mode << 16; files[entry] = ''"
    )
    project = write(scripted_project(tmp_path / "app", script), {"tool.sh": ""})
    (project / "tool.sh").chmod(0o777)
    commit(project, date="1970-01-02T00:00:00Z")
    usual = wheelyard.build(project.as_uri())
    (tmp_path / "open").mkdir()
    lax = Wheelyard(tmp_path / "open", wheelyard.settings["sandbox"], umask=0).build(project.as_uri())
    assert usual.sha256 == lax.sha256
    with zipfile.ZipFile(usual.wheel) as archive:
        tool = archive.getinfo("tool.sh")
    assert tool.external_attr >> 16 == 0o100755
    assert tool.date_time[0] == 1980


def test_a_build_finds_the_same_programs_and_variables_without_the_compiler_cache(wheelyard, tmp_path):
    script = """
        import shutil
        programs = [shutil.which(name) for name in ("ccache", "cc", "c++", "cmake")]
        files["seen.txt"] = repr([programs, open(programs[1]).read(), sorted(os.environ.items())])
    """
    built = wheelyard.build(scripted_project(tmp_path / "app", script))
    assert "with the project's compiler cache" in built.log
    rebuilt = wheelyard.run("rebuild", f"{built.wheel}.lock.json", "--json", "--out", "again")
    assert rebuilt.build["verdict"] == "reproducible", rebuilt.build["differences"]


def test_a_projects_own_ccache_variables_do_not_change_what_is_compiled(wheelyard, tmp_path):
    script = """
        import subprocess
        os.environ.update(CCACHE_BASEDIR=os.getcwd(), CCACHE_NOHASHDIR="1")
        subprocess.run(["cc", "-c", os.path.abspath("where.c"), "-o", "where.o"], check=True)
        files["absolute.txt"] = str(b"/project/where.c" in open("where.o", "rb").read())
    """
    project = write(scripted_project(tmp_path / "app", script), {"where.c": "const char *where = __FILE__;\n"})
    built = wheelyard.build(project)
    assert built.build["compiler_cache"]["misses"] == 1
    with zipfile.ZipFile(built.wheel) as archive:
        assert archive.read("absolute.txt") == b"True"


def test_the_compiler_cache_follows_a_changed_prefix_map_or_assembler(wheelyard, tmp_path):
    script = """
        import shutil, subprocess
        os.mkdir("tools")
        for word in ("one", "two"):
            subprocess.run(["cc", "-c", "/project/where.c", f"-fmacro-prefix-map=/project=/{word}"], check=True)
            files[f"mapped-{word}"] = str(f"/{word}/where.c".encode() in open("where.o", "rb").read())
            with open("tools/as", "w") as assembler:
                print("#!/bin/sh", file=assembler)
                print(shutil.which("as"), f'--defsym by_{word}=1 "$@"', file=assembler)
            os.chmod("tools/as", 0o755)
            subprocess.run(["cc", "-B", "tools", "-c", "where.c"], check=True)
            files[f"assembled-{word}"] = str(f"by_{word}".encode() in open("where.o", "rb").read())
    """
    project = write(scripted_project(tmp_path / "app", script), {"where.c": "const char *where = __FILE__;\n"})
    with zipfile.ZipFile(wheelyard.build(project).wheel) as archive:
        seen = [archive.read(f"{kind}-{word}") for kind in ("mapped", "assembled") for word in ("one", "two")]
    assert seen == [b"True"] * 4
