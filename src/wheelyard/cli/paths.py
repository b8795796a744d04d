"""The files and folders that options name."""

import os
from pathlib import Path

from wheelyard.core.errors import InputError


def check_out_folder(folder: Path) -> None:
    """Found now, and not after an hour of compiling."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(
            "bad-out-folder", f"{nearest} is not a folder that can be written to.", "Choose another --out."
        )


def read_text_file(path: Path) -> str:
    try:
        return path.read_text("utf-8")
    except OSError as error:
        raise InputError("unreadable-file", f"{path} cannot be read: {error.strerror}.", "Check the path.") from None
    except UnicodeDecodeError:
        raise InputError("unreadable-file", f"{path} is not UTF-8 text.", "Save it as UTF-8.") from None
