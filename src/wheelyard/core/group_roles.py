"""Which roles a sign-in provider's groups give, as WHEELYARD_OIDC_ROLES states them."""

import json
import re
from dataclasses import dataclass

_ROLE = re.compile(r"(?P<role>read|build|admin)(?:\s*:\s*(?P<project>[A-Za-z0-9][A-Za-z0-9._-]{0,63}))?")
_FORM = "write GROUP=ROLE or GROUP=ROLE:PROJECT, with commas between pairs; the roles are read, build and admin"


@dataclass(frozen=True)
class GroupRole:
    group: str
    role: str
    # None stands for the whole service.
    project: str | None = None


def parse_group_roles(text: str) -> tuple[GroupRole, ...]:
    """Parse pairs, or a JSON object for groups whose names have a comma or =. A group may get several roles."""
    if text.lstrip().startswith("{"):
        listed = {group: given if isinstance(given, list) else [given] for group, given in json.loads(text).items()}
        return tuple(_group_role(group, str(role)) for group, roles in listed.items() for role in roles)
    # Only JSON allows = in a group, so that pairs with no comma between them are not read as one group.
    pairs = (pair.partition("=") for pair in re.split(r"[,\r\n]", text) if pair.strip())
    return tuple(_group_role(group.strip(), role) for group, _, role in pairs)


def _group_role(group: str, role: str) -> GroupRole:
    if not group or not (found := _ROLE.fullmatch(role.strip())):
        raise ValueError(f"it has {f'{group}={role}'.strip('= ')[:80]!r}; {_FORM}")
    return GroupRole(group, found["role"], found["project"])
