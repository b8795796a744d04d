"""The chores of an API process. Each is a function in its subject's folder, and a line here."""

from wheelyard.service.chores.running import Chore
from wheelyard.service.pulls.expiry import empty_closed_indexes

CHORES: list[Chore] = [
    Chore(empty_closed_indexes, 60),
]
