"""Tiny generated projects, so that the odd part of each stands beside its assertion."""

import io
import os
import tarfile
import textwrap
import zipfile

from support.commands import run

_GIT_ENVIRONMENT = {
    "GIT_CONFIG_GLOBAL": "/dev/null",
    "GIT_ALLOW_PROTOCOL": "file:http:https",
    **{f"GIT_{who}_NAME": "Test" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_EMAIL": "test@example.invalid" for who in ("AUTHOR", "COMMITTER")},
}

C_MODULE = """
#include <Python.h>
{extra}
static PyObject *answer(PyObject *self, PyObject *unused) {{ return PyLong_FromLong({answer}); }}
static PyMethodDef methods[] = {{{{"answer", answer, METH_NOARGS, NULL}}, {{NULL, NULL, 0, NULL}}}};
#if PY_MAJOR_VERSION == 2
PyMODINIT_FUNC init{name}(void) {{ Py_InitModule("{name}", methods); }}
#else
static struct PyModuleDef module = {{PyModuleDef_HEAD_INIT, "{name}", NULL, 0, methods}};
PyMODINIT_FUNC PyInit_{name}(void) {{ return PyModuleDef_Init(&module); }}
#endif
"""

# A backend with no requirements. `script` runs first, and may change `files`.
_BACKEND = """
import json, os, pathlib, subprocess, sys, time, zipfile

def get_requires_for_build_wheel(config_settings=None):
    return {asks!r}

def build_wheel(output, config_settings=None, metadata_directory=None):
    files = {{"{name}.py": ""}}
    tag = "py3-none-any"
{script}
    info = "{name}-{version}.dist-info"
    files[info + "/METADATA"] = {metadata!r}
    files[info + "/WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: %s\\nTag: %s\\n" % (str("any" in tag).lower(), tag)
    files[info + "/RECORD"] = "".join(getattr(name, "filename", name) + ",,\\n" for name in [*files, info + "/RECORD"])
    filename = "{name}-{version}-%s.whl" % tag
    with zipfile.ZipFile(os.path.join(output, filename), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return filename
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
    return folder


def _metadata(name, version, depends=(), requires_python=None):
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Python: {requires_python}"] if requires_python else []
    return "\n".join([*lines, *(f"Requires-Dist: {text}" for text in depends)]) + "\n"


def scripted_project(folder, script="", *, name="demo", version="1.0", requires=(), asks=(), depends=(), recipe=None):
    backend = _BACKEND.format(
        name=name,
        version=version,
        asks=list(asks),
        metadata=_metadata(name, version, depends),
        script=textwrap.indent(textwrap.dedent(script), "    "),
    )
    system = f'[build-system]\nrequires = {list(requires)!r}\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    return write(
        folder, {"pyproject.toml": system, "backend.py": backend, **({"wheelyard.toml": recipe} if recipe else {})}
    )


def c_project(folder, *, name="demo", answer=42, extra_c="", suffix="c", options="", before=""):
    """A plain setup.py, with no pyproject.toml."""
    setup = (
        f"from setuptools import Extension, setup\n{textwrap.dedent(before)}\n"
        f'setup(name="{name}", version="1.0", ext_modules=[Extension("{name}", ["module.{suffix}"], {options})])\n'
    )
    return write(
        folder, {"setup.py": setup, f"module.{suffix}": C_MODULE.format(name=name, answer=answer, extra=extra_c)}
    )


def git(folder, *arguments, date="2024-05-01T12:00:00Z", trusted=None):
    own = {"GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date} | ({"GIT_SSL_CAINFO": str(trusted)} if trusted else {})
    return run("git", "-C", folder, *arguments, env={**os.environ, **_GIT_ENVIRONMENT, **own})


def commit(folder, message="Change", **options):
    """Commit everything, making the repository if there is none; returns the hash."""
    if not (folder / ".git").exists():
        git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--allow-empty", "-m", message, **options)
    return git(folder, "rev-parse", "HEAD")


def link_submodule(folder, path, url, pinned):
    git(folder, "config", "-f", ".gitmodules", f"submodule.{path}.path", path)
    git(folder, "config", "-f", ".gitmodules", f"submodule.{path}.url", url)
    (folder / path).mkdir(parents=True, exist_ok=True)
    git(folder, "update-index", "--add", "--cacheinfo", f"160000,{pinned},{path}")
    return commit(folder)


def make_wheel(
    folder, name, version, *, depends=(), tag="py3-none-any", requires_python=None, code="", build=None, more=None
):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / ("-".join(filter(None, [name, version, build, tag])) + ".whl")
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": f"version = {version!r}\n{code}",
        f"{info}/METADATA": _metadata(name, version, depends, requires_python),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{info}/RECORD": "",
        **(more or {}),
    }
    with zipfile.ZipFile(path, "w") as archive:
        for member, text in files.items():
            archive.writestr(zipfile.ZipInfo(member), text)
    return path


def make_sdist(project, folder, name="demo", version="1.0"):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}-{version}.tar.gz"
    with tarfile.open(path, "w:gz") as archive:
        archive.add(project, f"{name}-{version}")
    return path


def make_tar(path, members):
    """`members` maps each name to its text, or to ("link", target)."""
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                info.type, info.linkname = tarfile.SYMTYPE, content[1]
                archive.addfile(info)
            else:
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content.encode()))
    return path


SCM_PYPROJECT = """
    [build-system]
    requires = ["setuptools", "setuptools-scm"]
    build-backend = "setuptools.build_meta"
    [project]
    name = "demo"
    dynamic = ["version"]
    [tool.setuptools_scm]
"""

# For a scripted project: compiles C text into a file of the wheel.
COMPILE = """
def compile(name, code, *flags, compiler="gcc"):
    source = pathlib.Path(os.path.basename(name) + (".cu" if compiler == "nvcc" else ".c"))
    source.write_text(code)
    fixed = ["-Xcompiler=-fPIC"] if compiler == "nvcc" else ["-fPIC"]
    subprocess.run([compiler, "-shared", *fixed, source, "-o", os.path.basename(name), *flags], check=True)
    files[name] = open(os.path.basename(name), "rb").read()
tag = "py3-none-linux_x86_64"
"""


def compiling_project(folder, script, **options):
    return scripted_project(folder, COMPILE + textwrap.dedent(script), **options)


def asserting(code):
    """A recipe whose test runs this Python code."""
    return f"[test]\ncommand = '''python - <<'END'\n{textwrap.dedent(code)}\nEND'''\n"
