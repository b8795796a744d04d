"""Calls one PEP 517 hook of the project, in the build environment's Python."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pyproject_hooks


def call_hook(
    hook: str,
    python: str,
    folder: str,
    backend: str,
    backend_path: list[str],
    config_settings: dict[str, str | list[str]],
    env: dict[str, str],
    output: str,
) -> None:
    os.environ.update(env)
    try:
        caller = pyproject_hooks.BuildBackendHookCaller(folder, backend, backend_path, python_executable=python)
        if hook == "requires":
            asked = caller.get_requires_for_build_wheel(config_settings)
            Path(output, "requires.json").write_text(json.dumps(asked))
        else:
            caller.build_wheel(output, config_settings)
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode if error.returncode > 0 else 128 - error.returncode)
    except pyproject_hooks.BackendUnavailable as error:
        sys.exit(f"{error.traceback}\nThe backend {backend} cannot be imported. Is it in [build-system] requires?")
    except (pyproject_hooks.HookMissing, pyproject_hooks.UnsupportedOperation, ValueError) as error:
        sys.exit(f"The backend {backend} cannot be used: {type(error).__name__}: {error}")


if __name__ == "__main__":
    call_hook(**json.loads(sys.argv[1]))
