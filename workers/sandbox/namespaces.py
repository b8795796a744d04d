"""Finds out why the kernel denies bubblewrap its namespaces."""

import os
from contextlib import suppress
from pathlib import Path

from wheelyard.core.errors import ServiceError

KERNEL_SETTINGS = Path("/proc/sys")

# A kernel setting, the value with which it denies user namespaces, the cause, and the remedy.
_RESTRICTIONS = (
    (
        "user.max_user_namespaces",
        "0",
        "User namespaces are turned off",
        "Run `sudo sysctl user.max_user_namespaces=15000`",
    ),
    (
        "kernel.unprivileged_userns_clone",
        "0",
        "Only root may make user namespaces",
        "Run `sudo sysctl kernel.unprivileged_userns_clone=1`",
    ),
    (
        "kernel.apparmor_restrict_unprivileged_userns",
        "1",
        "AppArmor allows user namespaces only to programs that have a profile",
        "Install the packages bubblewrap and apparmor-profiles, copy "
        "/usr/share/apparmor/extra-profiles/bwrap-userns-restrict to /etc/apparmor.d, and reload AppArmor",
    ),
)


def refusal(complaint: str) -> ServiceError:
    """Return the error for a bubblewrap that failed with this text."""
    message = f"bubblewrap cannot run here, and project code never runs without a sandbox: {complaint.rstrip('.')}."
    remedy = "Install your distribution's bubblewrap and allow unprivileged user namespaces"
    for name, denying, cause, its_remedy in _RESTRICTIONS if os.geteuid() else ():
        with suppress(OSError):
            if (KERNEL_SETTINGS / name.replace(".", "/")).read_text().strip() == denying:
                message, remedy = f"{message} {cause} ({name} is {denying}).", its_remedy
                break
    return ServiceError("no-sandbox", message, f"{remedy}. Or use Docker.")
