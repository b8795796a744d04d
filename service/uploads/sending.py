"""The outbox's call that uploads files. Each try first asks the index what it has, so it can follow any failure."""

import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from wheelyard.core.records import Severity
from wheelyard.service.database.tables import BuildRow, WheelRow
from wheelyard.service.outbox.kinds import CallError, DueCall, Kind
from wheelyard.service.projects.upload_settings import public_index_of
from wheelyard.service.uploads.files import files_to_upload
from wheelyard.service.uploads.refusals import check_files

if TYPE_CHECKING:
    from wheelyard.service.uploads.remote_index import RemoteIndex


def _upload(call: DueCall) -> None:
    from wheelyard.service.uploads.remote_index import RemoteIndex, read_package  # twine is slow to import

    project, store, url = call.project, call.service.artifacts, call.payload["url"]
    if project.upload_url != url:
        raise CallError("The project's upload_url has changed since this was asked for. Upload again.", final=True)
    with call.service.db.reading() as session:
        files = files_to_upload(session, session.get_one(BuildRow, call.build_id), with_held=False)
    if not files:
        raise CallError("Its files have been yanked or removed, or upload_variants has changed.", final=True)
    findings = check_files(store, files, is_public=bool(public_index_of(url)))
    if refusals := [finding.message for finding in findings if finding.severity is Severity.ERROR]:
        raise CallError(f"Nothing was sent. {' '.join(refusals)}", final=True)
    with closing(RemoteIndex(project, url, call.service.settings)) as index, tempfile.TemporaryDirectory() as folder:
        missing = _missing(index, files)
        # twine takes a file's kind from its name, which the store does not keep.
        for file in missing:
            Path(folder, file.filename).symlink_to(store.path(file.sha256).absolute())
        packages = [read_package(Path(folder, file.filename)) for file in missing]
        for file, package in zip(missing, packages, strict=True):
            # An earlier try, or another request's, may have arrived since the index was asked.
            if not index.send(package) and _missing(index, [file]):
                raise CallError(
                    f"{index.host} says that it has or had a file {file.filename}, but does not list it, so the bytes "
                    "cannot be compared. If that lasts, set the project's upload_index_url, or raise the version."
                )


def _missing(index: "RemoteIndex", files: Sequence[WheelRow]) -> list[WheelRow]:
    """Return the files that the index lacks. Raise if it has other bytes under one of their names."""
    same = index.compare(files)
    if differing := [name for name in same if not same[name]]:
        raise CallError(
            f"{index.host} already has other bytes under the name {', '.join(differing)}. "
            "Raise the version, or delete the file there if the index allows that.",
            final=True,
        )
    return [file for file in files if file.filename not in same]


UPLOAD = Kind("upload", _upload, most_tries=12)
