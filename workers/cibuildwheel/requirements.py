"""Fits what the steps install beside [build-system]'s requirements. Here the two share one environment."""

import re
from collections.abc import Sequence

from wheelyard.core.errors import list_choices
from wheelyard.recipes.requirements import Requirements, name_in
from wheelyard.workers.cibuildwheel.notes import Notes

# A requirement that has a version or a URL, or that names its index.
_LIMITED = re.compile(r"[^;]*?(?:[=<>@]|--\S*index)")


def beside_the_backend(
    entries: Sequence[str], build_system: object, in_files: Requirements, notes: Notes, *, has_script: bool
) -> list[str]:
    """Return the entries for an isolated backend, which never sees what a step installed. So its own version wins."""
    own = {name_in(text) for text in _declared(build_system) if ";" not in text}
    dropped = [entry for entry in entries if name_in(entry) in own]
    if has_script and (limited := [name_in(entry) for entry in dropped if _LIMITED.match(entry)]):
        advice = 'To give both the step\'s version, set build-frontend = "build; args: --no-isolation".'
        notes.inform("before-build", f"gets [build-system]'s version of {list_choices(limited)}, not its own. {advice}")
    named = (each for each in (*in_files.wanted, *in_files.constraints) if _LIMITED.match(each.text))
    if shared := sorted(own & {each.name for each in named}):
        advice = "To keep them apart, name the other requirements in the command, or in a recipe's `requires`."
        notes.inform("before-build", f"reads a file that limits {list_choices(shared)} for the backend too. {advice}")
    return [entry for entry in entries if entry not in dropped]


def without_isolation(entries: Sequence[str], build_system: object, in_files: Requirements) -> list[str]:
    """Return the entries for a backend that runs with what the steps installed, whatever [build-system] says."""
    limited = {name_in(text) for text in _declared(build_system) if _LIMITED.match(text)}
    installed = {*map(name_in, entries), *(each.name for each in in_files.wanted)}
    return [*entries, *["--no-build-isolation"] * bool(limited & installed)]


def _declared(build_system: object) -> list[str]:
    requires = build_system.get("requires") if isinstance(build_system, dict) else None
    return list(map(str, requires)) if isinstance(requires, list) else []
