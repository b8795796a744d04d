"""Lets cargo download what could not be pinned, while the project's own crates stay vendored.

cargo replaces a registry as a whole. So the configuration that does so is in a home folder of its own, and a wrapper
takes that away from a workspace that needs other crates.
"""

import shlex
from pathlib import Path
from typing import Any

from wheelyard.images.layers import BASH, Layer, LayerRole
from wheelyard.workers import inside
from wheelyard.workers.sandbox.interface import Mount

_FOLDER = "/cargo"
HOME, WRAPPERS = f"{_FOLDER}/home", f"{_FOLDER}/wrappers"


def with_downloads(folder: Path, configuration: dict[str, Any], crates: str) -> Mount:
    # Imported late: `explain` loads the toolchains on systems that cannot run a build.
    import tomlkit

    from wheelyard.workers.sources.crates import public_registry_host

    (home := folder / Path(HOME).name).mkdir()
    (home / "config.toml").write_text(tomlkit.dumps(configuration), "utf-8")
    real = f"{Layer.of(LayerRole.RUST, LayerRole.RUST, ()).prefix}/bin/cargo"
    values = {"real": real, "crates": crates, "registry": public_registry_host(), "vendoring_home": HOME}
    settings = "".join(f"{name}={shlex.quote(value)}\n" for name, value in values.items())
    (wrapper := folder / Path(WRAPPERS).name / "cargo").parent.mkdir()
    wrapper.write_text(f"#!{BASH}\n{settings}{Path(inside.__file__).with_name('cargo.sh').read_text()}")
    wrapper.chmod(0o755)
    return Mount(folder, _FOLDER, writable=True)
