"""The variables with which PyPA's images tell a script which processor and glibc it builds for."""

from wheelyard.core.platforms import PlatformSpec
from wheelyard.workers.cibuildwheel.source_files import SourceFiles


def with_image_variables(script: str, files: SourceFiles, platform: PlatformSpec, glibc: str) -> str:
    """Set only those that the project's scripts name: some build backends take them to mean one of those images."""
    policy = "manylinux2014" if glibc == "2.17" else f"manylinux_{glibc.replace('.', '_')}"
    values = {"ARCH": platform.machine, "POLICY": policy, "PLAT": f"{policy}_{platform.machine}"}
    texts = [script, *files.texts_read.values()]
    used = [name for name in values if any(f"AUDITWHEEL_{name}" in text for text in texts)]
    return "".join(f"export AUDITWHEEL_{name}={values[name]}\n" for name in used) + script
