"""The backend does not compress the wheel that the repair unpacks at once."""

import io
import json
import subprocess
import sys
import zipfile

import pytest

from support.projects import write
from wheelyard.workers.inside.any_python import call_backend

BACKEND = """
import zipfile

def build_wheel(output, config_settings=None):
    with zipfile.ZipFile("packaged.whl", "w", zipfile.ZIP_DEFLATED) as packaged:
        packaged.writestr("text", "a" * 100)
    with zipfile.ZipFile(output + "/demo-1.0-py3-none-any.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
        wheel.write("packaged.whl")
"""


@pytest.mark.parametrize(("backend_path", "expected"), [([], zipfile.ZIP_STORED), (["."], zipfile.ZIP_DEFLATED)])
def test_only_the_wheel_of_an_installed_backend_is_left_uncompressed(tmp_path, backend_path, expected):
    write(tmp_path, {"backend.py": BACKEND, "out/.keep": ""})
    hook = {"hook": "wheel", "backend": "backend", "backend_path": backend_path, "config_settings": {}}
    command = [sys.executable, call_backend.__file__, json.dumps(hook | {"output": str(tmp_path / "out")})]
    subprocess.run(command, cwd=tmp_path, env={"PYTHONPATH": str(tmp_path)}, check=True)
    with zipfile.ZipFile(tmp_path / "out/demo-1.0-py3-none-any.whl") as wheel:
        assert wheel.getinfo("packaged.whl").compress_type == expected
        assert (
            zipfile.ZipFile(io.BytesIO(wheel.read("packaged.whl"))).getinfo("text").compress_type
            == zipfile.ZIP_DEFLATED
        )
