"""The projects of `changing.py` that are in Rust and in Fortran."""

from support.registries import CrateRegistry

_PACKAGE = '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2021"\n'


def serve_a_crate(wheelyard, server):
    registry = CrateRegistry(server)
    registry.add("locked", "1.0.0", "pub fn twice(value: u32) -> u32 { value * 2 }")
    wheelyard.settings["crate_index"] = registry.url


def _include_path(state, name, text):
    shadow = {f"first/{name}": text.format(state.shadow)} if state.shadow else {}
    return {"first/README": "", f"second/{name}": text.format(state.header), **shadow}


def cargo_files(state):
    part = 'pub fn get() -> u32 {{ {} * include!(env!("VALUE_FILE")) + file!().len() as u32 }}\n'
    return {
        "Cargo.toml": _PACKAGE.format("demo")
        + '[dependencies]\nparts = { path = "parts" }\nmacros = { path = "macros" }\nlocked = "1"\n'
        + f"[profile.release]\nopt-level = {state.flag % 3}\n",
        ".cargo/config.toml": f'[env]\nFLAG = "{state.flag}"\n',
        "src/main.rs": """
            fn main() {
                let texts = [include_str!("../generated.txt"), env!("FLAG"), env!("SOURCE_DATE_EPOCH")];
                println!("{} {:?} {}", locked::twice(parts::sum()), texts, macros::read!());
            }
        """,
        "parts/Cargo.toml": _PACKAGE.format("parts"),
        "parts/src/lib.rs": 'include!(concat!(env!("OUT_DIR"), "/all.rs"));\n',
        # It tells cargo of nothing that it reads.
        "parts/build.rs": r"""
            use std::{env, fs};
            fn main() {
                let mut files: Vec<_> = fs::read_dir("each").unwrap().map(|file| file.unwrap().path()).collect();
                files.sort();
                let (mut modules, mut sum) = (String::new(), fs::read_to_string("../configured.txt").unwrap());
                for (number, file) in files.iter().enumerate() {
                    modules += &format!("#[path = {:?}] mod part{number};\n", file.canonicalize().unwrap());
                    sum += &format!(" + part{number}::get()");
                }
                let code = format!("{modules}pub fn sum() -> u32 {{ {sum} }}");
                fs::write(env::var("OUT_DIR").unwrap() + "/all.rs", code).unwrap();
                let value = fs::canonicalize("../first/value.rs").or(fs::canonicalize("../second/value.rs")).unwrap();
                println!("cargo:rustc-env=VALUE_FILE={}\ncargo:rerun-if-changed=build.rs", value.display());
            }
        """,
        **{f"parts/each/{name}.rs": part.format(value) for name, value in state.parts.items()},
        "macros/Cargo.toml": _PACKAGE.format("macros") + "[lib]\nproc-macro = true\n",
        "macros/src/lib.rs": """
            #[proc_macro]
            pub fn read(_: proc_macro::TokenStream) -> proc_macro::TokenStream {
                format!("{:?}", std::fs::read_to_string("commanded.txt").unwrap()).parse().unwrap()
            }
        """,
        **_include_path(state, "value.rs", "{}"),
        "generated.txt": str(state.generated),
        "configured.txt": str(state.read_by_configure),
        "commanded.txt": str(state.read_by_command),
    }


def _fortran_files(state):
    part = "module {0}\nuse values\ninteger, parameter :: {0}_value = {1} * value\nend module\n"
    uses = "".join(f"use {name}\n" for name in state.parts)
    printed = ", &\n".join(["FLAG, GENERATED, CONFIGURED, COMMANDED", *(f"{name}_value" for name in state.parts)])
    return {
        "values.f90": "module values\ninclude 'value.inc'\nend module\n",
        **{f"parts/{name}.f90": part.format(name, value) for name, value in state.parts.items()},
        "main.F90": f'#include "generated.h"\n{uses}print *, {printed}\nend\n',
        **_include_path(state, "value.inc", "integer, parameter :: value = {}\n"),
        "generated.h.in": f'#define GENERATED {state.generated}\n#define CONFIGURED @CONFIGURED@\n#include "other.h"\n',
        "configured.txt": str(state.read_by_configure),
        "second/other.h": f"#define COMMANDED {state.read_by_command}\n",
    }


def fortran_cmake_files(state):
    lists = f"""
        cmake_minimum_required(VERSION 3.20)
        project(demo Fortran)
        file(GLOB parts parts/*.f90)
        file(READ configured.txt CONFIGURED)
        configure_file(generated.h.in generated.h)
        add_executable(demo main.F90 values.f90 ${{parts}})
        target_include_directories(demo PRIVATE first second ${{CMAKE_BINARY_DIR}})
        target_compile_definitions(demo PRIVATE FLAG={state.flag})
        install(TARGETS demo DESTINATION ${{SKBUILD_SCRIPTS_DIR}})
    """
    return _fortran_files(state) | {"CMakeLists.txt": lists}


def fortran_meson_files(state):
    build = f"""
        project('demo', 'fortran')
        configured = import('fs').read('configured.txt')
        configure_file(input: 'generated.h.in', output: 'generated.h', configuration: {{'CONFIGURED': configured}})
        executable('demo', 'main.F90', 'values.f90', {[f"parts/{name}.f90" for name in state.parts]}, install: true,
                   include_directories: ['first', 'second'], fortran_args: '-DFLAG={state.flag}')
    """
    return _fortran_files(state) | {"meson.build": build}
