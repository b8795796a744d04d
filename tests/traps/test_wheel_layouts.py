"""Wheels whose binaries lie all over the environment. Each project has many layouts, since a build takes seconds."""

import re
import textwrap

import pytest

from support.commands import run
from support.elf import dynamic_tags
from support.projects import asserting, scripted_project, write

pytestmark = pytest.mark.sandbox

# For the backend. Each binary is built at its own path under build/, and `packed=False` keeps it out of the wheel.
LINK = """
tag = "cp312-cp312-linux_x86_64"
PARALLEL = "int omp_get_max_threads(void); int value(void) { return omp_get_max_threads() ? 42 : 0; }"

def link(name, code, *flags, packed=True):
    output = pathlib.Path("build", name)
    output.parent.mkdir(parents=True, exist_ok=True)
    kind = ["-shared", "-fPIC"] if ".so" in output.name else []
    subprocess.run(["gcc", *kind, "-xc", "-", "-xnone", "-o", output, *flags], input=code.encode(), check=True)
    if packed:
        add(name, output.read_bytes(), 0o100755)

def add(name, content, mode):
    member = zipfile.ZipInfo(name)
    member.external_attr = mode << 16
    files[member] = content

def gives(function, number):
    return "int %s(void) { return %d; }" % (function, number)

def calls(function, name="value"):
    return "int %s(void); int %s(void) { return %s(); }" % (function, name, function)

def prints(function):
    return '#include <stdio.h>\\nint %s(void); int main(void) { printf("%%d", %s()); }' % (function, function)

def opens(library):
    return '#include <dlfcn.h>\\nint opened(void) { return dlopen("%s", RTLD_NOW) != 0; }' % library
"""
# For the test, in the bare image. Each library is loaded in a process of its own.
USE = """
import os, subprocess, sys, sysconfig
site, prefix = sysconfig.get_path("platlib"), sys.prefix

def call(library, function="value"):
    code = f"import ctypes; print(ctypes.CDLL({os.path.join(site, library)!r}).{function}())"
    return int(subprocess.check_output([sys.executable, "-c", code]))

def output(program):
    return subprocess.check_output([os.path.join(prefix, program)], text=True)
"""


def project(folder, script, check="", recipe="", **options):
    recipe += asserting(USE + textwrap.dedent(check)) if check else ""
    return scripted_project(folder, LINK + textwrap.dedent(script), recipe=recipe, **options)


@pytest.mark.long
def test_programs_and_libraries_outside_site_packages_stay_there_and_find_their_libraries(wheelyard, tmp_path):
    script = """
        link("pkg/libcore.so", PARALLEL, "-fopenmp")
        core, bin, data = ["-Lbuild/pkg", "-lcore"], "demo-1.0.data/scripts/", "demo-1.0.data/data/"
        link(bin + "by-path", prints("value"), *core, "-Wl,-rpath,$ORIGIN/../lib/python3.12/site-packages/pkg")
        link(bin + "by-build-folder", prints("value"), *core, "-Wl,-rpath,/project/build/pkg")
        link(bin + "static", gives("seven", 7) + "\\n" + prints("seven"), "-static")
        where = '#include <unistd.h>\\nint main() { char at[99]; write(1, at, readlink("/proc/self/exe", at, 99)); }'
        link(bin + "where", where + PARALLEL, "-fopenmp")
        link(bin + "libbeside.so", PARALLEL, "-fopenmp")
        link(bin + "with-neighbour", prints("value"), "-Lbuild/" + bin, "-lbeside", "-Wl,-rpath,$ORIGIN")
        link(data + "lib/libshared.so", PARALLEL, "-fopenmp")
        shared = ["-Lbuild/" + data + "lib", "-lshared"]
        link(data + "libexec/demo/helper", prints("value"), *shared, "-Wl,-rpath,${ORIGIN}/../../lib")
        link("pkg/libup.so", calls("value", "up"), *shared, "-Wl,-rpath,$ORIGIN/../../..")
        link("demo-1.0.data/platlib/pkg/libplat.so", calls("value", "plat"), *core, "-Wl,-rpath,$ORIGIN")
        link("pkg/bin/inner", prints("plat"), "-Lbuild/demo-1.0.data/platlib/pkg", "-lplat",
             "-Wl,-rpath,$ORIGIN/..", "-Xlinker", "-rpath", "-Xlinker", "/project/build/pkg")
        link("pkg/libprefixed.so", opens("libshared.so"), "-ldl", f"-Wl,-rpath,{sys.prefix}/lib")
        link("aside/libleaf.so", gives("leaf", 42), packed=False)
        link("pkg/libstem.so", calls("leaf"), "-Lbuild/aside", "-lleaf", "-Wl,-rpath,/project/build/aside")
        link("pkg/stem", prints("value"), "-Lbuild/pkg", "-lstem", "-Wl,-rpath,$ORIGIN")
        files["demo-1.0.data/headers/demo.h"] = "int value(void);"
    """
    check = """
        programs = ["bin/by-path", "bin/by-build-folder", "bin/with-neighbour", "libexec/demo/helper"]
        assert [output(each) for each in (*programs, site + "/pkg/bin/inner", site + "/pkg/stem")] == ["42"] * 6
        assert (output("bin/static"), output("bin/where")) == ("7", prefix + "/bin/where")
        assert (call("pkg/libup.so", "up"), call("pkg/libplat.so", "plat")) == (42, 42)
        assert call("pkg/libprefixed.so", "opened") == 1
        assert os.path.exists(prefix + "/include/site/python3.12/demo/demo.h")
    """
    outcome = wheelyard.build(project(tmp_path / "app", script, check))
    assert outcome.warnings == []
    assert outcome.findings["info files-moved"].endswith(": demo-1.0.data/platlib.")
    assert "pkg/libprefixed.so ($ORIGIN/../../.. for /env/lib)" in outcome.findings["info run-path-made-relative"]
    added = "demo-1.0.data/scripts/by-build-folder ($ORIGIN/../lib/python3.12/site-packages/pkg)."
    assert outcome.findings["info run-path-added"].endswith(f": {added}")
    copies = [name.rpartition("/")[0] for name in outcome.members if "/libgomp-" in name]
    assert copies == ["demo-1.0.data/data/lib/demo.libs", "demo.libs"]


@pytest.mark.long
def test_each_library_in_a_package_keeps_the_libraries_that_it_was_linked_to(wheelyard, tmp_path):
    script = """
        link("pkg/plugins/libplugin.so", gives("plugin", 1))
        link("pkg/libhost.so", opens("libplugin.so") + "\\n" + PARALLEL, "-fopenmp", "-ldl",
             "-Wl,--enable-new-dtags,-rpath,$ORIGIN/plugins:$ORIGIN/../../..:/usr/lib/vendor:relative")

        for number, place in enumerate(["pkg/one", "pkg/two", "outside"], 1):
            link(place + "/libsame.so", gives("same", number), packed=place != "outside")
            link(f"pkg/libuses{number}.so", calls("same"), "-Lbuild/" + place, "-lsame",
                 "-Wl,-rpath,/project/build/" + place)
        link("pkg/two/deep/libnear.so", calls("same"), "-Lbuild/pkg/two", "-lsame")

        link("pkg/libv.so.1.2.3", gives("versioned", 4), "-Wl,-soname,libv.so.1")
        link("pkg/libsoname.so", calls("versioned"), "build/pkg/libv.so.1.2.3", "-Wl,-rpath,$ORIGIN")
        add("pkg/libv.so.1", "libv.so.1.2.3", 0o120777)
        link("pkg/libnameless.so", gives("nameless", 5))
        link("pkg/libbypath.so", calls("nameless"), "build/pkg/libnameless.so")
        link("pkg/données [1]/libé.so", gives("accented", 6))
        link("pkg/purelib/libodd.so", calls("accented"), "-Lbuild/pkg/données [1]", "-lé")
        link("demo.libs/libvendored-0123abcd.so", gives("vendored", 7))
        link("pkg/libvendoring.so", calls("vendored"), "-Lbuild/demo.libs", "-lvendored-0123abcd",
             "-Wl,-rpath,$ORIGIN/../demo.libs")

        link("pkg/samples/libc.so.6", gives("fake", 0), "-nostdlib")
        sample = open("build/pkg/libhost.so", "rb").read()
        files["pkg/samples/arm.so"] = sample[:18] + bytes([183]) + sample[19:]
        files["pkg/samples/cut.so"] = sample[:2000]
        subprocess.run(["objcopy", "--only-keep-debug", "build/pkg/libhost.so", "debug"], check=True)
        files["pkg/libhost.so.debug"] = open("debug", "rb").read()
        files["pkg/empty/"] = files["demo-1.0.dist-info/RECORD.jws"] = ""
        tag = "py3-none-any"
    """
    check = """
        assert (call("pkg/libhost.so", "opened"), call("pkg/libhost.so")) == (1, 42)
        names = ["libuses1", "libuses2", "libuses3", "two/deep/libnear", "libsoname", "libbypath", "purelib/libodd"]
        assert [call(f"pkg/{name}.so") for name in (*names, "libvendoring")] == [1, 2, 3, 2, 4, 5, 6, 7]
    """
    outcome = wheelyard.build(project(tmp_path / "app", script, check))
    assert outcome.warnings == ["warning symbolic-link"]
    run_path = dynamic_tags(outcome.member("pkg/libhost.so"))["DT_RUNPATH"].runpath
    assert run_path == "$ORIGIN/plugins:$ORIGIN/../../..:$ORIGIN/../demo.libs"
    said = outcome.findings
    assert ": pkg/libhost.so (/usr/lib/vendor), pkg/libhost.so (relative), " in said["info run-path-removed"]
    assert "pkg/libsoname.so (libv.so.1.2.3 for libv.so.1)" in said["info library-renamed"]
    assert "pkg/empty/ (an empty folder" in said["info entries-dropped"]
    assert "RECORD.jws (it signs" in said["info entries-dropped"]
    bundled = [name.partition("-")[0] for name in outcome.members if name.startswith("demo.libs/")]
    assert bundled == ["demo.libs/libgomp", "demo.libs/libsame", "demo.libs/libvendored"]


@pytest.fixture
def provider(server, tmp_path):
    """An index where `front[fast]` depends on `provider`, whose libraries give 1 to 5."""
    places = ["provider_libs/lib1.so", "provider_libs/lib2.so", "provider_libs/lib3.so", "provider_libs/copy/lib4.so"]
    libraries = {}
    for number, place in enumerate([*places, "provider-1.0.data/data/lib/lib5.so"], 1):
        code = f"int number{number}(void) {{ return {number}; }}"
        run("gcc", "-shared", "-nostdlib", "-xc", "-", "-o", tmp_path / "library", input=code)
        libraries[place] = (tmp_path / "library").read_bytes()
    record = {"provider-1.0.dist-info/RECORD": "".join(f"{place},,\n" for place in libraries)}
    server.add_wheel("provider", "1.0", tag="py3-none-manylinux_2_17_x86_64", more=libraries | record)
    server.add_wheel("front", "1.0", depends=["provider; extra == 'fast'"])
    return server.index


THEIRS = "/env/lib/python3.12/site-packages/provider_libs"


@pytest.mark.long
def test_the_libraries_of_a_dependency_are_used_and_not_copied(wheelyard, tmp_path, provider):
    script = f"""
        paths = ["$ORIGIN/provider_libs", "/project", "{THEIRS}", "{THEIRS}/copy", "$ORIGIN/../.."]
        for n, path in enumerate(paths, 1):
            folders = ["-L{THEIRS}", "-L{THEIRS}/copy", "-L/env/lib"]
            link(f"libuses{{n}}.so", calls(f"number{{n}}"), *folders, f"-l{{n}}", "-Wl,-rpath," + path)
    """
    check = "assert [call(f'libuses{n}.so') for n in range(1, 6)] == [1, 2, 3, 4, 5]"
    recipe = f"env.LD_LIBRARY_PATH = '{THEIRS}/copy'\n"
    app = project(tmp_path / "app", script, check, recipe, requires=["front[fast]"], depends=["front[fast]"])
    outcome = wheelyard.build(app, python_index=provider)
    assert outcome.warnings == []
    listed = ", ".join(f"lib{n}.so (from provider)" for n in (1, 2, 3, 5))
    assert outcome.findings["info libraries-left-out"].endswith(f": {listed}.")
    assert [name.partition("-")[0] for name in outcome.members if ".libs/" in name] == ["demo.libs/lib4"]


def test_a_library_of_a_package_that_users_will_lack_is_refused_with_that_package(wheelyard, tmp_path, provider):
    script = f"""link("libuses.so", calls("number1"), "-L{THEIRS}", "-l1", "-Wl,-rpath,$ORIGIN/provider_libs")"""
    app = project(tmp_path / "app", script, requires=["front[fast]"], depends=["front"])
    error = wheelyard.build(app, python_index=provider).error
    assert error["message"].endswith(
        "lib1.so, which belongs to provider, and the wheel does not depend on that package."
    )
    assert error["hint"].startswith("Add provider to the project's dependencies, ")


def test_a_program_that_could_not_start_on_every_python_is_named(wheelyard, tmp_path):
    script = """
        python = ["-L" + sys.base_prefix + "/lib", "-lpython3.12"]
        link("pkg/libusing.so", calls("Py_IsInitialized"), *python)
        link("demo-1.0.data/scripts/embedding", prints("Py_IsInitialized"), *python)
        link("demo-1.0.data/scripts/tool", prints("value"), "-Lbuild/pkg", "-lusing", python[0])
        tag = "cp39-abi3-linux_x86_64"
    """
    outcome = wheelyard.build(project(tmp_path / "app", script))
    assert outcome.error["code"] == "program-needs-libpython"
    assert ": demo-1.0.data/scripts/embedding (libpython3.12.so.1.0). " in outcome.error["message"]
    assert outcome.findings["info libpython-unlinked"].endswith(": pkg/libusing.so (libpython3.12.so.1.0).")
    assert (
        "scripts/tool finds its libraries under lib/python3.12," in outcome.findings["warning run-path-for-one-python"]
    )


NEEDS_A_LOST_LIBRARY = 'link(SAMPLE, prints("gone"), "-Lbuild", "-lgone")'
NEEDS_A_NEWER_GLIBC = 'link(SAMPLE, calls("gone"), "build/libc.so.6", "-shared", "-fPIC", "-nostdlib")'
HAS_NO_SECTIONS = """link(SAMPLE, "int main() {}", packed=False); elf = open("build/" + SAMPLE, "rb").read()
        files[SAMPLE] = elf[:40] + bytes(8) + elf[48:60] + bytes(4) + elf[64:]"""
LACKS_ITS_END = """link(SAMPLE, "int main() {}", packed=False)
        files[SAMPLE] = open("build/" + SAMPLE, "rb").read()[:-100]"""


@pytest.mark.parametrize(
    ("sample", "cause"),
    [
        (NEEDS_A_LOST_LIBRARY, "it needs libgone.so, which was not found"),
        pytest.param(NEEDS_A_NEWER_GLIBC, "pkg/samples/one needs glibc 2.38", marks=pytest.mark.long),
        pytest.param(HAS_NO_SECTIONS, "patchelf cannot edit pkg/samples/one", marks=pytest.mark.long),
        (LACKS_ITS_END, "pkg/samples/one is a damaged ELF file"),
    ],
    ids=["a missing library", "a newer glibc", "no section headers", "cut short"],
)
@pytest.mark.long
def test_a_binary_that_cannot_be_repaired_is_named_and_the_advice_keeps_it_as_data(wheelyard, tmp_path, sample, cause):
    script = f"""
        SAMPLE = "pkg/samples/one"
        link("pkg/libown.so", gives("own", 1))
        link("libgone.so", gives("gone", 1), packed=False)
        pathlib.Path("new").write_text("GLIBC_2.38 {{ gone; }};")
        link("libc.so.6", gives("gone", 1), "-nostdlib", "-Wl,-soname,libc.so.6,--version-script=new", packed=False)
        {sample}
        files["pkg/as-built.hex"] = next(data for name, data in files.items() if SAMPLE in str(name)).hex()
    """
    app = project(tmp_path / "app", script)
    refusal = wheelyard.build(app).error
    assert cause in refusal["message"]
    advice = re.search(r"repair.ignore = \S+", refusal["hint"])[0]
    outcome = wheelyard.build(write(app, {"wheelyard.toml": advice}))
    assert list(outcome.findings) == ["info files-ignored"]
    assert outcome.member("pkg/samples/one").hex().encode() == outcome.member("pkg/as-built.hex")


def test_an_ignored_sample_never_replaces_a_library_of_the_image(wheelyard, tmp_path):
    script = """
        link("pkg/libparallel.so", PARALLEL, "-fopenmp")
        link("pkg/samples/libgomp.so.1", gives("sample", 0))
        link("pkg/samples/libneeded.so", gives("needed", 7))
        link("pkg/libuser.so", calls("needed"), "-Lbuild/pkg/samples", "-lneeded",
             "-Wl,-rpath,/project/build/pkg/samples")
    """
    check = "assert (call('pkg/libparallel.so'), call('pkg/libuser.so')) == (42, 7)"
    outcome = wheelyard.build(project(tmp_path / "app", script, check, "repair.ignore = 'pkg/samples'\n"))
    assert outcome.warnings == []
    assert [name.partition("-")[0] for name in outcome.members if ".libs/" in name] == ["demo.libs/libgomp"]


def test_programs_with_fixed_addresses_run_after_they_are_linked_and_stripped(wheelyard, tmp_path):
    script = """
        link("pkg/libcore.so", PARALLEL, "-fopenmp")
        for folder in ("demo-1.0.data/scripts", "pkg/deep/bin"):
            link(folder + "/bundling", prints("value") + PARALLEL, "-no-pie", "-fopenmp")
            link(folder + "/using", prints("value"), "-no-pie", "-Lbuild/pkg", "-lcore")
    """
    check = """
        folders = ("bin", site + "/pkg/deep/bin")
        assert [output(f"{folder}/{name}") for folder in folders for name in ("bundling", "using")] == ["42"] * 4
    """
    outcome = wheelyard.build(project(tmp_path / "app", script, check, "repair.strip = true\n"))
    assert outcome.warnings == []
    assert b".symtab" not in outcome.member("pkg/deep/bin/bundling")


@pytest.mark.long
def test_a_program_that_stripping_would_break_is_named(wheelyard, tmp_path):
    script = """
        link("pkg/libcore.so", gives("value", 42))
        link("tool", prints("value"), "-no-pie", "build/pkg/libcore.so", packed=False)
        renaming = ["--replace-needed", "build/pkg/libcore.so", "libcore.so"]
        for edit in (renaming, ["--force-rpath", "--set-rpath", "$ORIGIN:$ORIGIN/" + "far/" * 30]):
            subprocess.run(["patchelf", *edit, "build/tool"], check=True)
        add("pkg/tool", open("build/tool", "rb").read(), 0o100755)
    """
    outcome = wheelyard.build(project(tmp_path / "app", script, "output(site + '/pkg/tool')", "repair.strip = true\n"))
    assert outcome.error["code"] == "repair-failed"
    assert "pkg/tool cannot be stripped" in outcome.log
