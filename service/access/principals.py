"""The caller's identity, and what its role permits."""

from dataclasses import dataclass
from enum import StrEnum, auto

from wheelyard.core.errors import InputError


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

    @property
    def readable_projects(self) -> frozenset[int] | None:
        """The only projects that may be read, or None for all."""
        return None if self.reads_open else self.project_ids

    def has(self, role: Role) -> bool:
        """Return whether the caller has `role` on at least one project."""
        return (role is Role.READ and self.reads_open) or (self.role is not None and self.role.covers(role))

    def may(self, role: Role, project_id: int | None) -> bool:
        """Return whether the caller has `role` on this project or, if `project_id` is None, on the whole service."""
        own = self.readable_projects if role is Role.READ else self.project_ids
        return self.has(role) and (own is None or project_id in own)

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
