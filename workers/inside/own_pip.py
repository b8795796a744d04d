"""Gives the environment of a build that may download a pip. The image's would install where the build cannot import."""

import shutil
from pathlib import Path

_RUN_PIP = "import runpy\nrunpy.run_module('pip', run_name='__main__', alter_sys=True)\n"


def offer_pip(environment: Path, path: str) -> None:
    """A .pth file comes last on sys.path, so a pip that the build requires or installs still wins."""
    found = shutil.which("pip", path=path)
    if found is None or Path(found).is_relative_to(environment):
        return
    for packages in environment.glob("lib/python*/site-packages"):
        (folder := environment / "image-pip").mkdir(exist_ok=True)
        (folder / "pip").symlink_to(Path(found).parents[1] / packages.relative_to(environment) / "pip")
        (packages / "image-pip.pth").write_text(f"{folder}\n")
        version = packages.parent.name.removeprefix("python")
        for name in ("pip", f"pip{version[0]}", f"pip{version}"):
            (script := environment / "bin" / name).write_text(f"#!{environment}/bin/python\n{_RUN_PIP}")
            script.chmod(0o755)
