"""Releases and uploads, as the API and the command line report them."""

from datetime import datetime

from pydantic import BaseModel, Field

from wheelyard.core.records import Call, Finding, ReleaseState, Severity


class Release(ReleaseState, frozen=True):
    project: str
    ref: str | None
    commit: str | None
    approved_by: str | None = None
    created_at: datetime
    published_at: datetime | None = None


class ReleaseList(BaseModel, frozen=True):
    releases: list[Release]
    next_before: int | None


class UploadFile(BaseModel, frozen=True):
    filename: str
    sha256: str
    size: int
    variant: str


class Upload(BaseModel, frozen=True):
    url: str = Field(description="The project's `upload_url`.")
    build: int = Field(description="The build whose `calls` show the upload. For a release, that is its first.")
    automatic: bool = Field(default=False, description="The project's `auto_upload`.")
    files: list[UploadFile] = Field(description="In the order that they are sent.")
    findings: list[Finding] = Field(description="An error is something that the index would refuse.")
    call: Call | None = Field(description="The state of the latest upload; null if there was none.")

    @property
    def refusals(self) -> list[str]:
        return [finding.message for finding in self.findings if finding.severity is Severity.ERROR]


class ReleaseDetails(Release, frozen=True):
    upload: Upload | None = Field(
        description="Its upload, once every build has passed. Null if the project has no `upload_url`."
    )
