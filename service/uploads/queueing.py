"""Describes an upload, and puts it in the outbox."""

from sqlmodel import Session

from wheelyard.core.channels import RELEASE, RefKind
from wheelyard.core.errors import ConflictError
from wheelyard.core.files import digest_of
from wheelyard.core.records import Call, Status, Task
from wheelyard.core.releases import Upload, UploadFile
from wheelyard.service.database.tables import BuildRow, ProjectRow
from wheelyard.service.outbox.calls import add_call, calls_of
from wheelyard.service.projects.upload_settings import public_index_of
from wheelyard.service.uploads.files import files_to_upload
from wheelyard.service.uploads.refusals import check_files
from wheelyard.service.uploads.sending import UPLOAD
from wheelyard.storage.store import ArtifactStore

# Not a pull request's, which may be a stranger's code.
_UPLOADED_CHANNELS = (RELEASE, RefKind.TAG, RefKind.BRANCH, RefKind.COMMIT, RefKind.FOLDER)


def require_uploadable(build: BuildRow) -> None:
    if build.status != Status.SUCCEEDED:
        raise ConflictError("not-succeeded", f"Build {build.id} has not succeeded.", "Choose a successful build.")
    is_own = not build.from_fork and (build.channel or "").partition("/")[0] in _UPLOADED_CHANNELS
    if build.task != Task.BUILD or not is_own:
        hint = "Choose a build of one of the project's own tags, branches or commits."
        raise ConflictError("not-uploadable", f"Build {build.id} has published nothing that may be uploaded.", hint)


def describe_upload(session: Session, store: ArtifactStore, subject: BuildRow) -> Upload:
    """Say what an upload of a build, or of the release that it is the first of, would send. This asks no index."""
    project = session.get_one(ProjectRow, subject.project_id)
    if project.upload_url is None:
        hint = f"Run `wheelyard project set {project.name} --upload-url URL --upload-token-file FILE`."
        raise ConflictError("no-upload-url", f"The project {project.name!r} has no upload_url.", hint)
    files = files_to_upload(session, subject, with_held=True)
    return Upload(
        url=project.upload_url,
        build=subject.id,
        automatic=project.auto_upload,
        files=[UploadFile.model_validate(row, from_attributes=True) for row in files],
        findings=check_files(store, files, is_public=bool(public_index_of(project.upload_url))),
        call=upload_call(session, subject.id, project.upload_url),
    )


def upload_call(session: Session, build_id: int, url: str) -> Call | None:
    """Return the latest upload to this URL. One to an earlier URL says nothing about it."""
    return next((call for call in calls_of(session, [build_id]).get(build_id, []) if call.title == _title(url)), None)


def _title(url: str) -> str:
    return f"Upload to {url.partition('://')[2].rstrip('/')}"


def require_acceptable(upload: Upload) -> None:
    if not upload.files:
        raise ConflictError(
            "nothing-to-upload",
            f"Build {upload.build} has no file to upload.",
            "Files that are yanked, expired, not on this server's index or not in upload_variants are left out.",
        )
    if upload.refusals:
        hint = "Nothing was sent. Correct that, and upload again."
        raise ConflictError("upload-refused", " ".join(upload.refusals), hint)


def queue_upload(session: Session, subject: BuildRow, url: str) -> None:
    add_call(
        session, UPLOAD, subject, key=f"{subject.id} {digest_of(_title(url))}", title=_title(url), payload={"url": url}
    )


def upload_if_wanted(session: Session, subject: BuildRow) -> None:
    """Queue the upload of what has just become visible, if its project uploads automatically."""
    project = session.get_one(ProjectRow, subject.project_id)
    if project.auto_upload and project.upload_url and files_to_upload(session, subject, with_held=False):
        queue_upload(session, subject, project.upload_url)
