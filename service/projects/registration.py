"""Projects: the sources that an admin has allowed to be built."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, StrictBool, StringConstraints
from sqlmodel import Session, select

from wheelyard.core import targets
from wheelyard.core.addresses import GitUrl, LocalPath, hide_credentials, host_of, parse_project_source
from wheelyard.core.cron import Cron
from wheelyard.core.errors import ConflictError, InputError
from wheelyard.core.grids import Axes, GridRequest
from wheelyard.core.limits import LARGEST_MATRIX
from wheelyard.core.remotes import Credential
from wheelyard.recipes.changes import allow_hosts
from wheelyard.recipes.reading import parse_recipe
from wheelyard.recipes.ready import is_recipe_name, ready_recipe
from wheelyard.recipes.values import Host
from wheelyard.service.access.names import check_name
from wheelyard.service.access.principals import ForbiddenError, Principal, Role
from wheelyard.service.access.project_lookup import find_project, listed_for
from wheelyard.service.database.queries import NamePage
from wheelyard.service.database.tables import ProjectRow
from wheelyard.service.projects.recipe_credentials import mask_credentials, moves_a_credential, unmask_credentials
from wheelyard.service.projects.schedules import plan_next_run
from wheelyard.service.projects.upload_settings import check_upload_settings

_Line = Annotated[str, Field(pattern=r"^[^\x00-\x1f]*$", max_length=2000)]
_Globs = Annotated[list[_Line], Field(max_length=50)]
Verifying = Literal["releases", "all", "none"]
Releasing = Literal["each", "whole", "approved"]
_Token = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[ -~]*$", min_length=1, max_length=8000)]
_Variant = Annotated[str, Field(pattern=r"^(cpu|cu[0-9]+)(-[\w.-]+)?$", max_length=200)]
_Secret = Annotated[str, Field(pattern=r"^[ -~]*$", min_length=16, max_length=200)]


class ProjectSettings(BaseModel, extra="forbid"):
    recipe: str | None = Field(
        default=None, description="TOML text, or the name of a ready recipe.", examples=['requires = ["cython"]']
    )
    allow_hosts: list[Host] = Field(
        default=[],
        max_length=50,
        description="Each HOST or HOST:PORT to add to the recipe's `download-hosts`. It needs a service-wide admin.",
    )
    release_pattern: _Line = Field(default="*", description="The tags that publish to the release channel.")
    pythons: list[Any] = Field(
        default=[targets.DEFAULT_PYTHON],
        min_length=1,
        max_length=LARGEST_MATRIX,
        description="With `gpu` and `platforms`, the default matrix.",
        json_schema_extra={"items": {"type": "string"}},
    )
    gpu: list[StrictBool] = Field(default=[False], min_length=1, max_length=2)
    platforms: list[_Line] = Field(default=[targets.LINUX], min_length=1, max_length=len(targets.PLATFORMS))
    push_branches: _Globs = Field(default=[], description="A push to a matching branch queues the default matrix.")
    push_tags: _Globs = Field(default=[], description="A push of a matching tag queues the default matrix.")
    sdist: StrictBool = Field(default=False, description="The builds of a pushed tag make an sdist.")
    schedule: Annotated[str, Field(max_length=200)] | None = Field(
        default=None, description="When to queue the default matrix: a cron expression, in UTC or after CRON_TZ=ZONE."
    )
    public_badge: StrictBool = Field(default=False, description="Serve the status badge without a token.")
    pull_requests: StrictBool = Field(default=False, description="Build the pull requests that the webhook reports.")
    forge_token: _Token | None = Field(default=None, description="Sets pull requests' statuses. Never returned.")
    verify: Verifying = Field(default="releases", description="Which wheels are verified after they are published.")
    require_reproducible: StrictBool = Field(
        default=False, description="Verify each wheel before publishing, and publish only reproducible ones."
    )
    webhook_secret: _Secret | None = Field(default=None, description="Authenticates pushes. Never returned.")
    notify_url: _Line | None = Field(default=None, description="Gets a POST for each finished build.")
    notify_secret: _Secret | None = Field(
        default=None, description="Signs the requests to `notify_url`. Never returned."
    )
    credential: Credential | None = Field(default=None, description="For a private repository. Never returned.")
    releases: Releasing = Field(
        default="each",
        description="When a release's files are published: as `each` build passes, when the `whole` request has "
        "passed, or when that is also `approved`.",
    )
    upload_url: _Line | None = Field(
        default=None,
        description="An index's upload URL, `pypi` or `testpypi`. Changing it clears the token, user and index URL.",
    )
    upload_token: _Token | None = Field(default=None, description="The index's token or password. Never returned.")
    upload_username: _Line | None = Field(default=None, description="By default, `__token__`.")
    upload_index_url: _Line | None = Field(
        default=None, description="Where pip reads that index, if it is not `simple/` under `upload_url`."
    )
    upload_variants: list[_Variant] = Field(
        default=[], max_length=LARGEST_MATRIX, description="The variants whose wheels are uploaded. By default, all."
    )
    auto_upload: StrictBool = Field(default=False, description="Upload each release when it is published here.")


class NewProject(ProjectSettings):
    name: str = Field(examples=["msgpack"])
    source: _Line = Field(
        description="A git URL, a path on the server, pypi:NAME==VERSION or pypi:NAME.",
        examples=["pypi:msgpack==1.2.4"],
    )


class ProjectChange(ProjectSettings):
    """Only the fields that are sent change; null clears one."""

    source: _Line = ""
    learned_memory: None = Field(default=None, description="Send null to reset the learned memory per job.")


class Project(BaseModel, frozen=True):
    name: str
    source: str
    recipe: str | None
    release_pattern: str
    pythons: list[str]
    gpu: list[bool]
    platforms: list[str] = [targets.LINUX]
    push_branches: list[str]
    push_tags: list[str]
    sdist: bool = False
    schedule: str | None = None
    public_badge: bool
    verify: Verifying
    require_reproducible: bool
    learned_memory: dict[str, int] | None = Field(
        default=None, description="Bytes per compile job, for `cpu` and `gpu`, learned after a build ran out of memory."
    )
    has_webhook_secret: bool
    pull_requests: bool = False
    has_forge_token: bool = False
    notify_host: str | None = Field(description="The host of `notify_url`, whose path can itself be a secret.")
    credential_kind: Literal["token", "ssh_key"] | None
    releases: Releasing = "each"
    upload_url: str | None = None
    has_upload_token: bool = False
    upload_username: str | None = None
    upload_index_url: str | None = None
    upload_variants: list[str] = []
    auto_upload: bool = False
    created_at: datetime


def describe_project(row: ProjectRow) -> Project:
    facts = {
        "has_webhook_secret": row.webhook_secret is not None,
        "has_upload_token": row.upload_token is not None,
        "recipe": row.recipe and mask_credentials(row.recipe),
        "has_forge_token": row.forge_token is not None,
        "notify_host": host_of(row.notify_url or ""),
        "credential_kind": ("token" if "token" in row.credential else "ssh_key") if row.credential else None,
    }
    return Project.model_validate(row.model_dump() | facts)


def add_project(session: Session, new: NewProject) -> ProjectRow:
    check_name(new.name, "project")
    if session.exec(select(ProjectRow).where(ProjectRow.name == new.name)).first():
        raise ConflictError("project-exists", f"There is already a project {new.name!r}.", "Choose another name.")
    row = ProjectRow(name=new.name, source=new.source)
    _apply(row, new, set(NewProject.model_fields))
    session.add(row)
    session.flush()
    plan_next_run(session, row)
    return row


def store_project_change(session: Session, who: Principal, name: str, change: ProjectChange) -> ProjectRow:
    """Validate and store a change. Call it through `builds.project_changes`, which also updates the queued builds."""
    row = find_project(session, who, name, Role.ADMIN)
    fields = change.model_fields_set
    changes_source = "source" in fields and change.source.strip() != row.source
    if changes_source or "notify_url" in fields:
        who.require(Role.ADMIN, None)  # both can point at the server's own files or network
    if any(getattr(change, name) != getattr(row, name) for name in fields & {"upload_url", "upload_index_url"}):
        who.require(Role.ADMIN, None)  # a worker sends requests there
    if changes_source and "credential" not in fields and host_of(change.source.strip()) != host_of(row.source):
        row.credential = None  # never send a credential to a different host
    if changes_source and host_of(change.source.strip()) != host_of(row.source):
        row.forge_token = None
    if change.recipe and not who.may(Role.ADMIN, None) and moves_a_credential(change.recipe, row.recipe):
        raise ForbiddenError(
            "recipe-needs-more",
            f"{who.title} is limited to certain projects, so it cannot move or change a value that has a *** in a URL.",
            "Leave that value as it is, write the credential out, or ask an admin of the whole service.",
        )
    earlier = row.recipe
    earlier_schedule = row.schedule
    _apply(row, change, fields)
    if changes_source or row.schedule != earlier_schedule:
        plan_next_run(session, row)
    if not who.may(Role.ADMIN, None) and row.recipe != earlier and _privileges(row.recipe) - _privileges(earlier):
        raise ForbiddenError(
            "recipe-needs-more",
            f"{who.title} is limited to certain projects, so it cannot give a recipe an image, the network, "
            "a download, a host to download from or other projects' wheels.",
            "Ask an admin of the whole service to make this change.",
        )
    return row


def list_projects(session: Session, who: Principal, page: NamePage) -> tuple[list[ProjectRow], str | None]:
    """Return a page of projects, and the next page's `after`."""
    return page.read(session, select(ProjectRow).where(listed_for(who)), ProjectRow.name)


def project_names(
    session: Session, who: Principal, page: NamePage, role: Role = Role.READ
) -> tuple[list[str], str | None]:
    return page.read(session, select(ProjectRow.name).where(listed_for(who, role)), ProjectRow.name)


def _apply(row: ProjectRow, given: NewProject | ProjectChange, fields: set[str]) -> None:
    earlier_upload_url = row.upload_url
    stored_recipe = row.recipe
    row.sqlmodel_update({name: getattr(given, name) for name in fields - {"credential", "allow_hosts"}})
    if "credential" in fields:
        row.credential = given.credential.model_dump(exclude_none=True) if given.credential else None
    row.source = _checked_source(row.source)
    row.recipe = row.recipe if row.recipe and row.recipe.strip() else None
    if "recipe" in fields and row.recipe:
        row.recipe = ready_recipe(row.recipe) if is_recipe_name(row.recipe) else row.recipe
        row.recipe = unmask_credentials(row.recipe, stored_recipe)
        parse_recipe(row.recipe)
    if given.allow_hosts:
        row.recipe = allow_hosts(row.recipe, given.allow_hosts)
    row.pythons = list(dict.fromkeys(map(targets.parse_python, row.pythons)))
    row.platforms = list(dict.fromkeys(map(targets.parse_platform, row.platforms)))
    GridRequest(Axes.parse(python=row.pythons, gpu=row.gpu, platform=row.platforms)).targets()
    row.schedule = " ".join((row.schedule or "").removeprefix("\ufeff").split()) or None
    if row.schedule:
        Cron.parse(row.schedule)
    _check_credential(row)
    _check_forge(row)
    _check_notification(row)
    check_upload_settings(row, earlier_upload_url, fields)


def _privileges(recipe: str | None) -> set[str]:
    """Return the recipe's settings that can reach the server's files or network, and so need a service-wide admin."""
    return parse_recipe(recipe).privileges() if recipe else set()


def _checked_source(source: str) -> str:
    source = source.strip()
    if isinstance(parse_project_source(source), LocalPath) and not source.startswith("/"):
        raise InputError(
            "bad-source",
            f"{source!r} is neither a URL nor an absolute path.",
            "Give a git URL with its scheme, a path on the worker that starts with /, or pypi:NAME==VERSION.",
        )
    if hide_credentials(source) != source:
        raise InputError(
            "credentials-in-source",
            "The source's URL contains credentials, which everyone who can read the project would see.",
            "Leave them out of the URL, and give them as the project's credential.",
        )
    return source


def _check_credential(row: ProjectRow) -> None:
    if row.credential is None:
        return
    address = parse_project_source(row.source)
    url = address.url if isinstance(address, GitUrl) and host_of(address.url) else ""
    if not url or url.startswith("git://") or url.startswith(("http://", "https://")) != ("token" in row.credential):
        raise InputError(
            "credential-does-not-fit",
            "This kind of credential cannot be used with this source.",
            "A token goes with an https git URL, and an SSH key with an ssh one.",
        )


def _check_forge(row: ProjectRow) -> None:
    address = parse_project_source(row.source)
    if row.pull_requests and not (isinstance(address, GitUrl) and host_of(address.url)):
        hint = "Set the source to the repository's URL on the forge, or turn pull_requests off."
        raise InputError("no-forge", "Pull requests need a source that is on a forge.", hint)


def _check_notification(row: ProjectRow) -> None:
    row.notify_url = row.notify_url or None
    if row.notify_url is None:
        return
    if not row.notify_url.startswith(("http://", "https://")) or host_of(row.notify_url) is None:
        raise InputError("bad-notify-url", "notify_url is not a valid URL.", "Give an http or https URL.")
    if row.notify_secret is None:
        raise InputError(
            "no-notify-secret", "Notifications are signed, so notify_url needs a secret.", "Give notify_secret as well."
        )
