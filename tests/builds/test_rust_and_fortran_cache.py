"""What the cache of rustc and gfortran notices. One build compiles a project again after each of several changes."""

import json
import textwrap

import pytest

from support.projects import scripted_project, write

pytestmark = [pytest.mark.sandbox, pytest.mark.long]

# Runs in the build. Each round starts without the last one's products, as a new build would.
ROUNDS = """
    import hashlib, shutil
    seen, timings, products = {}, pathlib.Path("/out/timings"), pathlib.Path("code/target")
    plan = json.loads(pathlib.Path("plan.json").read_text())
    for name, change in plan["changes"].items():
        shutil.rmtree(products, ignore_errors=True)
        timings.write_text("")
        script = f"{change}\\n{plan['command']}"
        printed = subprocess.check_output(["bash", "-ec", script], cwd="code", text=True).split()
        lines = [line.split("\\t") for line in timings.read_text().splitlines()]
        compiled = sorted(line[5].replace(" 1.0.0", "") for line in lines if line[3] == "miss")
        digests = [hashlib.sha256(path.read_bytes()).hexdigest() for path in sorted(products.glob(plan["compared"]))]
        seen[name] = {"printed": printed, "compiled": compiled, "digests": digests}
    files["seen"] = json.dumps(seen)
"""
DAMAGE = 'for file in /cache/?/?/*T; do printf X 1<>"$file"; done'


def rounds(wheelyard, folder, package, code, command, compared, changes, *options):
    project = scripted_project(folder, ROUNDS, recipe=f"packages = [{package!r}]")
    write(project / "code", code)
    (project / "plan.json").write_text(json.dumps({"command": command, "compared": compared, "changes": changes}))
    outcome = wheelyard.build(project, *options)
    return json.loads(outcome.member("seen")), outcome


def manifest(name, more=""):
    return f'[package]\nname = "{name}"\nversion = "1.0.0"\nedition = "2021"\n{textwrap.dedent(more)}'


CRATES = {
    "Cargo.toml": manifest("app", '[dependencies]\nmiddle = { path = "middle" }\nmacros = { path = "macros" }'),
    "src/main.rs": 'fn main() { println!("{} {}", middle::native(), macros::look_around!()); }',
    "middle/Cargo.toml": manifest("middle", '[dependencies]\nnative = { path = "../native" }'),
    "middle/src/lib.rs": "pub fn native() -> i32 { native::get() }",
    "native/Cargo.toml": manifest("native"),
    "native/src/lib.rs": 'extern "C" { fn number() -> i32; }\npub fn get() -> i32 { unsafe { number() } }',
    "native/number.c": "int number(void) { return 1; }",
    # It does not declare number.c.
    "native/build.rs": """
        fn main() {
            let script = "cc -fPIC -c number.c -o $OUT_DIR/n.o && ar rcsD $OUT_DIR/libn.a $OUT_DIR/n.o";
            assert!(std::process::Command::new("sh").args(["-c", script]).status().unwrap().success());
            println!("cargo:rerun-if-changed=build.rs\\ncargo:rustc-link-lib=static=n");
            println!("cargo:rustc-link-search=native={}", std::env::var("OUT_DIR").unwrap());
        }
    """,
    "macros/Cargo.toml": manifest("macros", "[lib]\nproc-macro = true"),
    # Neither cargo nor rustc knows what this reads.
    "macros/src/lib.rs": """
        #[proc_macro]
        pub fn look_around(_: proc_macro::TokenStream) -> proc_macro::TokenStream {
            let mut word = std::fs::read_to_string("word").unwrap_or("none".into());
            if word == "epoch" { word = std::env::var("SOURCE_DATE_EPOCH").unwrap() }
            if word == "run" { std::process::Command::new("true").status().unwrap(); }
            if word == "clock" { std::hint::black_box(std::time::SystemTime::now()); }
            format!("{:?}", format!("{} {}", word, std::fs::read_dir("listed").unwrap().count())).parse().unwrap()
        }
    """,
    "listed/first": "",
}
ALL_CRATES = ["app", "macros", "middle", "native", "native (build script)"]
# The change, what the program then prints, and what had to be compiled.
RUST_ROUNDS = {
    "first": ("", "1 none 1", ALL_CRATES),
    "another commit": ("export SOURCE_DATE_EPOCH=5 CARGO_BUILD_JOBS=1", "1 none 1", []),
    "a build script's C": ("sed -i s/1/2/ native/number.c", "2 none 1", ["app", "native"]),
    "a file that a macro missed": ("printf one >word", "2 one 1", ["app"]),
    "a file that a macro read": ("printf two >word; touch -d 1999-01-01 word", "2 two 1", ["app"]),
    "a revert": ("printf one >word", "2 one 1", []),
    "a folder that a macro listed": ("touch listed/second", "2 one 2", ["app"]),
    "a macro reads the epoch": ("printf epoch >word; export SOURCE_DATE_EPOCH=6", "2 6 2", ["app"]),
    "the epoch changes": ("export SOURCE_DATE_EPOCH=7", "2 7 2", ["app"]),
    "a macro runs a program": ("printf run >word", "2 run 2", ["app"]),
    "it runs it again": ("", "2 run 2", ["app"]),
    "a macro reads the clock": ("printf clock >word", "2 clock 2", ["app"]),
    "it reads it again": ("", "2 clock 2", ["app"]),
    "warm": ("printf one >word", "2 one 2", []),
    "clean": ("export CCACHE_DISABLE=1", "2 one 2", []),
    "damaged": (DAMAGE, "2 one 2", ALL_CRATES),
}

FORTRAN = {
    "constants.f90": "module constants\ninclude 'value.inc'\nend module\n",
    "late/value.inc": "integer, parameter :: value = 1\n",
    "parent.f90": """
        module parent
        integer, parameter, private :: hidden = 10
        interface
        module integer function secret()
        end function
        end interface
        end module
    """,
    "child.f90": "submodule (parent) child\ncontains\nmodule procedure secret\nsecret = hidden\nend procedure\nend\n",
    "main.F90": '#include "word.h"\nuse constants\nuse parent\nprint *, value, secret(), WORD\nend\n',
    "word.h": "#define WORD 'one'\n",
    "early/other": "",
}
ALL_FILES = ["child.f90", "constants.f90", "main.F90", "parent.f90"]
FORTRAN_ROUNDS = {
    "first": ("", "1 10 one", ALL_FILES),
    "another commit": ("export SOURCE_DATE_EPOCH=5", "1 10 one", []),
    "a comment": ("echo '! note' >>constants.f90", "1 10 one", ["constants.f90"]),
    "an included file": ("sed -i s/1/2/ late/value.inc", "2 10 one", ["constants.f90", "main.F90"]),
    "a new file shadows it": ("sed s/2/3/ late/value.inc >early/value.inc", "3 10 one", ["constants.f90", "main.F90"]),
    "a revert": ("rm early/value.inc", "2 10 one", []),
    "a submodule's parent": ("sed -i s/10/20/ parent.f90", "2 20 one", ["child.f90", "parent.f90"]),
    "a header": ("sed -i s/one/two/ word.h", "2 20 two", ["main.F90"]),
    "the date": ("echo '#define BUILT __DATE__' >>word.h", "2 20 two", ["main.F90"]),
    "the date again": ("", "2 20 two", ["main.F90"]),
    "warm": ("sed -i /BUILT/d word.h", "2 20 two", []),
    "clean": ("export CCACHE_DISABLE=1", "2 20 two", []),
    "damaged": (DAMAGE, "2 20 two", ALL_FILES),
}


def check(seen, expected):
    found = {name: (" ".join(each["printed"]), each["compiled"]) for name, each in seen.items()}
    assert found == {name: (printed, compiled) for name, (_, printed, compiled) in expected.items()}
    assert seen["warm"]["digests"] == seen["clean"]["digests"] == seen["damaged"]["digests"] != []


@pytest.mark.parametrize("platform", ["linux_x86_64", "linux_aarch64"])
def test_a_crate_is_compiled_again_exactly_when_something_that_it_read_has_changed(wheelyard, tmp_path, platform):
    changes = {name: change for name, (change, *_) in RUST_ROUNDS.items()}
    command = "cargo run --release --quiet --offline"
    seen, outcome = rounds(
        wheelyard, tmp_path / "app", "rust", CRATES, command, "**/release/deps/*", changes, "--platform", platform
    )
    check(seen, RUST_ROUNDS)
    assert outcome.build["compiler_cache"]["misses"] >= sum(len(each["compiled"]) for each in seen.values())
    assert "The compiler cache cannot keep app: a macro read the clock" in outcome.log


def test_a_fortran_file_is_compiled_again_exactly_when_something_that_it_read_has_changed(wheelyard, tmp_path):
    changes = {name: change for name, (change, *_) in FORTRAN_ROUNDS.items()}
    command = """
        mkdir target
        for file in constants.f90 parent.f90 child.f90 main.F90; do
            gfortran -g -Jtarget -Iearly -Ilate -c $file -o target/$file.o
        done
        gfortran target/*.o -o target/program
        target/program
    """
    seen, outcome = rounds(wheelyard, tmp_path / "app", "gfortran", FORTRAN, command, "*", changes)
    check(seen, FORTRAN_ROUNDS)
    misses = sum(len(each["compiled"]) for each in seen.values())
    assert outcome.build["compiler_cache"] == {"hits": len(ALL_FILES) * (len(seen) - 1) - misses, "misses": misses}


LIBRARY = {
    "pyproject.toml": '[build-system]\nrequires = ["setuptools", "setuptools-rust"]',
    "setup.py": """
        from setuptools import setup
        from setuptools_rust import RustBin
        setup(name="demo", version="1", rust_extensions=[RustBin("app")], packages=[], has_ext_modules=lambda: True)
    """,
    "Cargo.toml": manifest("app", '[dependencies]\nplain = { path = "plain" }'),
    "src/main.rs": 'fn main() { println!("{}", plain::get()); }',
    "plain/Cargo.toml": manifest("plain"),
    "plain/src/lib.rs": "pub fn get() -> i32 { 1 }",
}


def test_another_python_gets_the_same_crates_and_the_same_wheel_as_with_no_cache(wheelyard, tmp_path):
    project = write(tmp_path / "app", LIBRARY)
    assert wheelyard.build(project, "--python", "3.13").build["compiler_cache"] == {"hits": 0, "misses": 2}
    warm, clean = wheelyard.build(project), wheelyard.build(project, "--no-cache", data="clean")
    assert warm.build["compiler_cache"] == {"hits": 1, "misses": 1}
    assert warm.sha256 == clean.sha256


def test_the_size_limit_covers_crates(wheelyard, tmp_path):
    outcome = wheelyard.build(write(tmp_path / "app", LIBRARY), compiler_cache_size="100KB")
    assert outcome.build["compiler_cache"]["misses"] == 2
    assert sum(path.stat().st_size for path in tmp_path.glob("data/compiler-caches/*/files/?/?/*T")) < 100_000
    assert any(tmp_path.glob("data/compiler-caches/*/files/?/?"))
