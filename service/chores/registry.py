"""The chores of an API process. Each is a function in its subject's folder, and a line here."""

from wheelyard.service.chores.running import Chore

CHORES: list[Chore] = []
