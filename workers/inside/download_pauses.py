"""Spares a build the 85 seconds that CMake waits between its six tries of a download, which all get one answer."""

import os
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

_POLL_SECONDS = 0.25


def skip_download_pauses() -> None:
    """End each pause as it begins. CMake has no setting for them, and ignores how the sleeping process ended."""
    threading.Thread(target=_end_pauses, daemon=True).start()


def _end_pauses() -> None:
    while True:
        time.sleep(_POLL_SECONDS)
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if _is_download_pause(process):
                    os.kill(int(process.name), signal.SIGTERM)


def _is_download_pause(process: Path) -> bool:
    if _arguments_of(process)[1:3] != ["-E", "sleep"]:
        return False
    parent = (process / "stat").read_bytes().rpartition(b")")[2].split()[1].decode()
    if any(Path(argument).match("download-*.cmake") for argument in _arguments_of(Path("/proc", parent))):
        return True
    # Since 3.30, FetchContent may run the script inside CMake's main process. It writes a stamp once that succeeds.
    files = Path("/proc", parent, "cwd/CMakeFiles")
    fetching = (script.parent.name for script in files.glob("fc-tmp/*/download.cmake"))
    return any(not (files / "fc-stamp" / name / "download.stamp").exists() for name in fetching)


def _arguments_of(process: Path) -> list[str]:
    return os.fsdecode((process / "cmdline").read_bytes()).split("\0")
