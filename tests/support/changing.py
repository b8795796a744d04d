"""A small project that changes at random, in each build system. Every part of its state reaches the wheel."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from support.changing_languages import cargo_files, fortran_cmake_files, fortran_meson_files, serve_a_crate
from support.projects import C_MODULE, commit, write
from wheelyard.workers.inside.configure_store import RESTORED


@dataclass(frozen=True)
class State:
    # The value in each source file, by its name. The build finds these files with a glob.
    parts: dict[str, int] = field(default_factory=lambda: {"one": 101, "two": 102, "three": 103})
    header: int = 104
    flag: int = 105
    # In the template of a generated header.
    generated: int = 106
    # In files that the configure step and a command of the build read, without declaring them.
    read_by_configure: int = 107
    read_by_command: int = 108
    # In a header that comes before another of its name on the include path.
    shadow: int | None = None


@dataclass(frozen=True)
class BuildSystem:
    files: Callable[[State], dict[str, str]]
    # Whether a build, given as its Outcome, took from the cache all that an edit of one source file leaves usable.
    has_reused: Callable[[object], bool]
    # Given the `wheelyard` and `server` fixtures.
    prepare: Callable[[object, object], None] = lambda *_: None


def _without_a_part(state, random):
    gone = random.choice(sorted(state.parts))
    return {name: value for name, value in state.parts.items() if name != gone}, state.parts[gone]


def _edit(state, random, value):
    return replace(state, parts=state.parts | {random.choice(sorted(state.parts)): value})


def _rename(state, random, value):
    parts, kept = _without_a_part(state, random)
    return replace(state, parts=parts | {f"moved{value}": kept})


def _setting(name):
    return lambda state, _, value: replace(state, **{name: value})


# Each takes the state, a random generator and a new value. Values have three digits, so an edit keeps a file's size.
_CHANGES = {
    "edit": _edit,
    "edit with an older timestamp": _edit,
    "add": lambda state, _, value: replace(state, parts=state.parts | {f"added{value}": value}),
    "delete": lambda state, random, _: replace(state, parts=_without_a_part(state, random)[0]),
    "rename": _rename,
    **{
        name: _setting(name)
        for name in ("header", "flag", "generated", "read_by_configure", "read_by_command", "shadow")
    },
}
CHANGES = (*_CHANGES, "revert")


class ChangingProject:
    """A git repository. Each change is a commit with a date of its own, and so another SOURCE_DATE_EPOCH."""

    def __init__(self, folder, system, random):
        self.folder, self._system, self._random = folder, system, random
        self._values = iter(random.sample(range(200, 1000), 800))
        self._states, self._files = [], {}
        self._become(State(), days=0)

    def change(self, name):
        state = self._states[-1]
        if name == "revert":
            state = self._random.choice(self._states[:-1] or self._states)
        else:
            state = _CHANGES[name](state, self._random, next(self._values))
        self._become(state, days=len(self._states) * (-400 if "older" in name else 40))

    def _become(self, state, days):
        files, date = self._system.files(state), datetime(2022, 1, 1, tzinfo=UTC) + timedelta(days)
        for name in self._files.keys() - files.keys():
            (self.folder / name).unlink()
        write(self.folder, changed := {name: text for name, text in files.items() if self._files.get(name) != text})
        for name in changed:
            os.utime(self.folder / name, (date.timestamp(), date.timestamp()))
        commit(self.folder, date=date.isoformat())
        self._states.append(state)
        self._files = files


def pyproject(requirement, backend):
    system = f'[build-system]\nrequires = ["{requirement}"]\nbuild-backend = "{backend}"\n'
    return {"pyproject.toml": f'{system}[project]\nname = "demo"\nversion = "1"\n'}


def _c_files(state):
    headers = "".join(f'#include "{name}.h"\n' for name in ("value", "generated", "commanded"))
    part = "#include <value.h>\nconst char *{0}_file = __FILE__;\nint {0}(void) {{ return {1} * VALUE + FLAG; }}\n"
    return {
        "module.c": C_MODULE.format(name="demo", answer="VALUE + GENERATED * CONFIGURED + COMMANDED", extra=headers),
        **{f"parts/{name}.c": part.format(name, value) for name, value in state.parts.items()},
        "first/README": "",
        **({"first/value.h": f"#define VALUE {state.shadow}\n"} if state.shadow else {}),
        "second/value.h": f"#define VALUE {state.header}\n",
        "generated.h.in": f"#define GENERATED {state.generated}\n#define CONFIGURED @CONFIGURED@\n",
        "configured.txt": str(state.read_by_configure),
        "commanded.txt": str(state.read_by_command),
        "command.py": """
            import pathlib, sys
            value = pathlib.Path(__file__).with_name("commanded.txt").read_text()
            pathlib.Path(sys.argv[1]).write_text(f"#define COMMANDED {value}\\n")
        """,
    }


def _setuptools(state):
    setup = f"""
        import glob, pathlib, subprocess, sys
        from setuptools import Extension, setup
        template, value = pathlib.Path("generated.h.in").read_text(), pathlib.Path("configured.txt").read_text()
        pathlib.Path("generated.h").write_text(template.replace("@CONFIGURED@", value))
        subprocess.run([sys.executable, "command.py", "commanded.h"], check=True)
        sources = ["module.c", *sorted(glob.glob("parts/*.c"))]
        module = Extension("demo", sources, include_dirs=["first", "second"], define_macros=[("FLAG", "{state.flag}")])
        setup(name="demo", version="1", packages=[], ext_modules=[module])
    """
    return _c_files(state) | {"setup.py": setup}


def _cmake_lists(state, ending):
    return f"""
        cmake_minimum_required(VERSION 3.20)
        project(demo C)
        find_package(Python COMPONENTS Interpreter Development.Module REQUIRED)
        file(GLOB parts parts/*.c)
        file(READ configured.txt CONFIGURED)
        configure_file(generated.h.in generated.h)
        add_custom_command(OUTPUT commanded.h COMMAND Python::Interpreter ${{CMAKE_SOURCE_DIR}}/command.py commanded.h)
        python_add_library(demo MODULE module.c commanded.h ${{parts}} WITH_SOABI)
        target_include_directories(demo PRIVATE first second ${{CMAKE_BINARY_DIR}})
        target_compile_definitions(demo PRIVATE FLAG={state.flag})
        {ending}
    """


def _scikit_build_core(state):
    lists = {"CMakeLists.txt": _cmake_lists(state, "install(TARGETS demo DESTINATION .)")}
    return _c_files(state) | lists | pyproject("scikit-build-core", "scikit_build_core.build")


def _cmake_recipe(state):
    packing = "add_custom_command(TARGET demo POST_BUILD COMMAND Python::Interpreter ../pack.py $<TARGET_FILE:demo>)"
    return _c_files(state) | {
        "CMakeLists.txt": _cmake_lists(state, packing),
        "wheelyard.toml": 'wheels = ["build/*.whl"]\n[cmake]\nbuild-dir = "build"\n',
        "pack.py": """
            import os, sys, zipfile
            tag, info = "cp312-cp312-linux_x86_64", "demo-1.dist-info"
            with zipfile.ZipFile(f"demo-1-{tag}.whl", "w") as wheel:
                wheel.write(sys.argv[1], os.path.basename(sys.argv[1]))
                wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\\nName: demo\\nVersion: 1\\n")
                wheel.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\\nRoot-Is-Purelib: false\\nTag: {tag}\\n")
                names = [*wheel.namelist(), f"{info}/RECORD"]
                wheel.writestr(names[-1], "".join(f"{name},,\\n" for name in names))
        """,
    }


def _meson(state):
    build = f"""
        project('demo', 'c')
        python = import('python').find_installation(pure: false)
        parts = run_command(python, '-c', 'import glob; print(*sorted(glob.glob("parts/*.c")))', check: true)
        configured = run_command('cat', 'configured.txt', check: true).stdout()
        configure_file(input: 'generated.h.in', output: 'generated.h', configuration: {{'CONFIGURED': configured}})
        commanded = custom_target(output: 'commanded.h', command: [python, files('command.py'), '@OUTPUT@'])
        python.extension_module('demo', 'module.c', commanded, parts.stdout().split(), install: true,
                                include_directories: ['first', 'second'], c_args: '-DFLAG={state.flag}')
    """
    return _c_files(state) | {"meson.build": build} | pyproject("meson-python", "mesonpy")


def _compiled_one_file_at_most(outcome):
    use = outcome.build["compiler_cache"]
    return use["hits"] > 0 and use["misses"] <= 1


def _restored_the_configure_run_too(outcome):
    return _compiled_one_file_at_most(outcome) and RESTORED in outcome.log


def _compiled_it_and_its_user_at_most(outcome):
    use = outcome.build["compiler_cache"]
    return use["hits"] > 0 and use["misses"] <= 2


def _with_backend(files, requirement, backend):
    return lambda state: files(state) | pyproject(requirement, backend)


BUILD_SYSTEMS = {
    "setuptools": BuildSystem(_setuptools, _compiled_one_file_at_most),
    "scikit-build-core": BuildSystem(_scikit_build_core, _restored_the_configure_run_too),
    "cmake-recipe": BuildSystem(_cmake_recipe, _restored_the_configure_run_too),
    "meson": BuildSystem(_meson, _restored_the_configure_run_too),
    "cargo": BuildSystem(
        _with_backend(cargo_files, "maturin", "maturin"), _compiled_it_and_its_user_at_most, serve_a_crate
    ),
    "fortran-cmake": BuildSystem(
        _with_backend(fortran_cmake_files, "scikit-build-core", "scikit_build_core.build"),
        _compiled_it_and_its_user_at_most,
    ),
    "fortran-meson": BuildSystem(
        _with_backend(fortran_meson_files, "meson-python", "mesonpy"), _compiled_it_and_its_user_at_most
    ),
}
