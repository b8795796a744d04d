"""Which libraries stay out of a wheel."""

from fnmatch import fnmatchcase

from wheelyard.core import nvidia
from wheelyard.service.recipes.plans import Plan
from wheelyard.workers.inspection.survey import WheelSurvey


def excluded_libraries(plan: Plan) -> dict[str, str | None]:
    """Their globs, each with the folder of site-packages where NVIDIA's own wheel would put it."""
    excluded: dict[str, str | None] = dict.fromkeys(nvidia.DRIVER_LIBRARIES)
    bundled = [pattern.partition(".so")[0] for pattern in plan.repair.bundle]
    for large in nvidia.LARGE_LIBRARIES:
        if not any(fnmatchcase(stem, large.stem) or fnmatchcase(large.stem, stem) for stem in bundled):
            excluded[large.glob] = large.folder(int(plan.cuda.partition(".")[0])) if plan.cuda else None
    for pattern in plan.repair.exclude:
        # auditwheel matches whole sonames, so libfoo.so alone would miss libfoo.so.5.
        for glob in (pattern, f"{pattern}.*" if ".so" in pattern else f"{pattern}.so*"):
            excluded.setdefault(glob)
    return excluded


def left_out(wheel: WheelSurvey, plan: Plan) -> list[str]:
    globs, present = excluded_libraries(plan), {binary.name for binary in wheel.binaries}
    needed = {library for binary in wheel.binaries for library in binary.needed} - present
    return sorted(library for library in needed if any(fnmatchcase(library, glob) for glob in globs))
