"""Installs the wheels in the bare image, with real pip, and tries them."""

from collections.abc import Mapping
from pathlib import Path

from wheelyard.core.errors import BuildFailedError
from wheelyard.images.layers import Image
from wheelyard.service.artifacts import read_wheel
from wheelyard.service.recipes import WheelTest
from wheelyard.workers.lock import PassedTest
from wheelyard.workers.requirements.provisions import Provisions
from wheelyard.workers.sandbox.interface import Mount
from wheelyard.workers.workspace import SCRIPT_PACKAGE, SCRIPTS, Workspace

_SCRIPTS = Path(SCRIPTS, *SCRIPT_PACKAGE.split("."))


def run_test(
    space: Workspace, provisions: Provisions, image: Image, wheels: Mapping[str, Path], test: WheelTest
) -> PassedTest:
    """The project's source is not mounted, so nothing can be imported from it by mistake."""
    metadata = [read_wheel(path, filename) for filename, path in wheels.items()]
    for wheel in metadata:
        if not provisions.interpreter.satisfies(wheel.requires_python):
            raise BuildFailedError(
                "wrong-python",
                f"{wheel.name} requires Python {wheel.requires_python}, and this is {provisions.interpreter.version}.",
                "Ask for a Python that the project supports.",
            )
    pins = provisions.resolve([*(wheel.name for wheel in metadata), *test.requires], given=metadata)
    if pins:
        space.progress.say("Test requirements: " + ", ".join(f"{pin.name} {pin.version}" for pin in pins))
    space.prepare(image)

    seen = False

    def watch(line: str) -> None:
        nonlocal seen
        seen = seen or (test.expect is not None and test.expect in line)

    space.run(
        image,
        ["/bin/bash", str(_SCRIPTS / "test.sh"), str(image.python), test.command or ""],
        mounts=[
            Mount(space.folder_of(wheels), "/wheels"),
            Mount(space.folder_of(provisions.wheel_files(pins)), "/requirements"),
        ],
        watch=watch,
        failure=lambda status: BuildFailedError(
            "test-failed",
            f"The wheel was built, but failed its test in the bare image (exit code {status}).",
            "See the log above. A library or a dependency that only the builder had is the usual cause.",
        ),
    )
    if test.expect is not None and not seen:
        raise BuildFailedError(
            "test-failed",
            f"The test ended well but never printed {test.expect!r}.",
            "See its output above, or correct `expect` in the recipe.",
        )
    return PassedTest(test=test, requirements=pins)
