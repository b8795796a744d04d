"""Checks and reads the paths given on the command line."""

import os
from pathlib import Path

from wheelyard.core.errors import InputError
from wheelyard.core.limits import LARGEST_TEXT_FILE


def check_out_folder(folder: Path) -> None:
    """Raise if `folder` cannot be written to, so that the error comes before the build and not after it."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError("bad-out-folder", f"{nearest} is not a writable folder.", "Choose another --out.")


def read_text_file(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(LARGEST_TEXT_FILE + 1)
    except OSError as error:
        raise InputError("unreadable-file", f"{path} cannot be read: {error.strerror}.", "Check the path.") from None
    except UnicodeDecodeError:
        hint = "Save it as UTF-8. In Windows PowerShell, `>` writes UTF-16; use `Out-File -Encoding utf8`."
        raise InputError("unreadable-file", f"{path} is not UTF-8 text.", hint) from None
    if len(text) > LARGEST_TEXT_FILE:
        raise InputError("unreadable-file", f"{path} is larger than {LARGEST_TEXT_FILE >> 20} MiB.", "Check the path.")
    return text
