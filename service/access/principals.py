"""The caller's identity, and what its role permits."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto

from wheelyard.core.errors import InputError
from wheelyard.service.audit.entries import Actor, ActorKind


class UnauthorisedError(InputError):
    http_status = 401


class ForbiddenError(InputError):
    http_status = 403


class Role(StrEnum):
    """Each role may do all that the ones before it may."""

    READ = auto()
    BUILD = auto()
    ADMIN = auto()

    def covers(self, other: "Role") -> bool:
        return list(Role).index(self) >= list(Role).index(other)


@dataclass(frozen=True)
class Principal:
    """The caller of a request."""

    # Both are None for a caller with no token.
    name: str | None = None
    role: Role | None = None
    # The projects that the token is limited to, or None for all projects.
    project_ids: frozenset[int] | None = None
    # Whether this request could read without a token.
    reads_open: bool = False
    # Set only for a dashboard session.
    csrf_token: str | None = None
    is_person: bool = False
    # A person's further roles, on single projects by id.
    project_roles: Mapping[int, Role] = field(default_factory=dict)

    @property
    def actor(self) -> Actor:
        if self.name is None:
            return Actor(ActorKind.ANONYMOUS)
        return Actor(ActorKind.PERSON if self.is_person else ActorKind.TOKEN, self.name)

    @property
    def title(self) -> str:
        """The caller, at the start of a sentence."""
        return f"The {'account' if self.is_person else 'token'} {self.name!r}"

    def projects_with(self, role: Role) -> frozenset[int] | None:
        """Return the projects on which the caller has `role`, or None for all."""
        covered = self.role is not None and self.role.covers(role)
        if (role is Role.READ and self.reads_open) or (covered and self.project_ids is None):
            return None
        further = frozenset(project_id for project_id, own in self.project_roles.items() if own.covers(role))
        return further | self.project_ids if covered and self.project_ids else further

    @property
    def readable_projects(self) -> frozenset[int] | None:
        """The only projects that may be read, or None for all."""
        return self.projects_with(Role.READ)

    def has(self, role: Role) -> bool:
        """Return whether the caller has `role` on at least one project."""
        roles = filter(None, (self.role, *self.project_roles.values()))
        return (role is Role.READ and self.reads_open) or any(own.covers(role) for own in roles)

    def may(self, role: Role, project_id: int | None) -> bool:
        """Return whether the caller has `role` on this project or, if `project_id` is None, on the whole service."""
        own = self.projects_with(role)
        return own is None or project_id in own

    def require(self, role: Role, project_id: int | None) -> None:
        if not self.may(role, project_id):
            raise self.refusal(role)

    def refusal(self, role: Role) -> InputError:
        """Return the error that explains why the caller lacks `role`."""
        if self.name is None:
            return UnauthorisedError(
                "no-token",
                f"This needs a token with the role {role}.",
                "Send `Authorization: Bearer TOKEN`, or sign in. `wheelyard token create` makes one.",
            )
        if self.is_person:
            return ForbiddenError(
                "other-project" if self.has(role) else "role-too-low",
                f"{self.title} has the role {role} only on certain projects, and this request goes beyond them."
                if self.has(role)
                else f"This needs the role {role}, and no group of {self.name!r} gives it.",
                "Ask an admin to add you to a group with that role, then sign out and in again.",
            )
        if self.has(role):
            return ForbiddenError(
                "other-project",
                f"The token {self.name!r} is limited to certain projects, and this request goes beyond them.",
                "Use a token for the project in question, or one for all projects.",
            )
        return ForbiddenError(
            "role-too-low",
            f"The token {self.name!r} has the role {self.role}, and this needs {role}.",
            f"Ask an admin for a token with the role {role}.",
        )
