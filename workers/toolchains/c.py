"""GCC, for C and C++."""

from collections.abc import Iterator, Sequence

from wheelyard.core.errors import list_choices
from wheelyard.core.platforms import NATIVE
from wheelyard.core.records import Finding
from wheelyard.core.toolchains import GCCS
from wheelyard.images.layers import Image, Layer, locked_layer
from wheelyard.recipes.plans import Plan
from wheelyard.workers.inspection.facts import BuildFacts
from wheelyard.workers.runtime.job_setup import JobSetup
from wheelyard.workers.sandbox.machine import MEMORY_PER_JOB
from wheelyard.workers.toolchains.interface import Toolchain


class CToolchain(Toolchain):
    name = "c"

    def layer(self, plan: Plan) -> Layer | None:
        return None if plan.image else locked_layer(f"compiler-{plan.gcc}-{plan.glibc}")

    def solver_limits(self, plan: Plan) -> Sequence[str]:
        # Packages such as gfortran and rust bring a compiler, which must agree with the image's.
        return [f"gcc_impl_{NATIVE.conda_subdir}={plan.gcc}", f"sysroot_{NATIVE.conda_subdir}={plan.glibc}"]

    def memory_per_job(self, plan: Plan) -> int:
        return MEMORY_PER_JOB

    def build_setup(self, image: Image, plan: Plan) -> JobSetup:
        # The compiler in a user's image may be older than GCC 8, which added -ffile-prefix-map.
        return JobSetup(wrappers={"prefix_map": "-fdebug-prefix-map" if image.base else "-ffile-prefix-map"})

    def inspect(self, facts: BuildFacts) -> Iterator[Finding]:
        if flags := facts.report.native_flags:
            yield Finding.warning(
                "march-native",
                f"The project compiles with {' and '.join(flags)}, which would tie the wheel to the builder's "
                "processor, so that was turned off. To target newer processors, add "
                f"{facts.lock.target.spec.newer_processors} to cflags.",
            )
        if flags := facts.report.feature_flags:
            yield Finding.info(
                "cpu-features",
                f"Some files were compiled with {list_choices(flags)}. Unless the project chooses its "
                "code at run time, the wheel needs a processor that has these.",
            )

    def newest_gcc(self, plan: Plan) -> int | None:
        return int(GCCS[-1])
