"""Every platform, by name."""

from wheelyard.workers.platforms.arm.platform import Arm
from wheelyard.workers.platforms.interface import Platform
from wheelyard.workers.platforms.linux.platform import Linux
from wheelyard.workers.platforms.windows.platform import Windows

_ALL: tuple[Platform, ...] = (
    Linux(),
    Windows(),
    Arm(),
)
PLATFORMS = {platform.spec.name: platform for platform in _ALL}
