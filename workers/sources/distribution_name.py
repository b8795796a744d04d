"""The name that a project's wheel will have, where it can be known before the build."""

import configparser
import email
import re
from contextlib import suppress
from pathlib import Path

from wheelyard.core.errors import InputError
from wheelyard.recipes.plans import Plan
from wheelyard.workers.sources.project_files import BuildSystem, read_text, read_toml, value_at

# Other backends may change the declared name, for example to add a CUDA version.
_BACKENDS_THAT_KEEP_IT = re.compile(
    r"(setuptools|hatchling|flit_core|mesonpy|scikit_build_core|maturin|poetry|pdm)\b.*"
)


def declared_name(tree: Path, plan: Plan, system: BuildSystem) -> str | None:
    if not _keeps_its_name(plan, system):
        return None
    project = read_toml(tree, f"{plan.package_dir}/pyproject.toml")
    name = value_at(project, "project", "name")
    if name is None and system.backend.startswith("poetry"):
        name = value_at(project, "tool", "poetry", "name")
    if name is None and system.backend.startswith("setuptools") and not (tree / plan.package_dir / "setup.py").exists():
        with suppress(configparser.Error, InputError):
            settings = configparser.ConfigParser(interpolation=None)
            settings.read_string(read_text(tree, f"{plan.package_dir}/setup.cfg") or "")
            name = settings.get("metadata", "name")
    return name if isinstance(name, str) else None


def name_from_setup_script(tree: Path, plan: Plan, system: BuildSystem, since: float) -> str | None:
    """setuptools writes the project's metadata when it is asked for requirements. Older files may be stale."""
    if _keeps_its_name(plan, system):
        with suppress(InputError, OSError):
            found = (
                path for depth in ("", "*/") for path in (tree / plan.package_dir).glob(f"{depth}*.egg-info/PKG-INFO")
            )
            if len(written := [path for path in found if path.lstat().st_mtime >= since]) == 1:
                return email.message_from_string(read_text(tree, str(written[0].relative_to(tree))) or "")["Name"]
    return None


def _keeps_its_name(plan: Plan, system: BuildSystem) -> bool:
    is_usual = _BACKENDS_THAT_KEEP_IT.fullmatch(system.backend) and not system.backend_path
    return bool(plan.uses_backend and not plan.before_build and is_usual)
