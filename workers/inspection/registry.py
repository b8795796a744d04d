"""The checks that every wheel gets. A platform or a toolchain adds its own with `inspect`.

Each finding says what was found and what to change. The docs list their codes.
"""

from wheelyard.workers.inspection import build_checks, changes, file_checks, python_checks, sdist_checks
from wheelyard.workers.inspection.facts import Check

# Is this the wheel that was asked for? These run first, because the first error becomes the build's error.
IDENTITY_CHECKS: tuple[Check, ...] = (
    build_checks.compiled_parts,
    python_checks.headers,
    python_checks.tags,
    sdist_checks.version,
)
# Will it work on its users' machines?
CONTENT_CHECKS: tuple[Check, ...] = (
    file_checks.lfs_pointers,
    file_checks.executable_stacks,
    file_checks.run_paths,
    file_checks.run_paths_for_one_python,
    file_checks.fast_math,
    file_checks.duplicate_libraries,
    file_checks.framework_copies,
    file_checks.bundled_libraries,
    changes.made_by_repair,
    build_checks.changed_files,
)
