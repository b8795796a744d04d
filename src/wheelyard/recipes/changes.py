"""Suggested recipe changes, each a few lines of TOML: rendering them, and merging them into a recipe's text."""

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import tomlkit
from pydantic import ValidationError
from tomlkit.items import AoT

from wheelyard.core.errors import InputError
from wheelyard.core.hosts import parse_host
from wheelyard.core.targets import Target
from wheelyard.recipes.model import Recipe
from wheelyard.recipes.plans import Plan, make_plan, merge_tables, subject_of
from wheelyard.recipes.reading import parse_recipe, plain_text, recipe_table_in
from wheelyard.recipes.values import split_flags

_HOSTS = "download-hosts"


def render_change(change: Mapping[str, Any], plan: Plan | None = None) -> str | None:
    """Return `change` as TOML, or None if `plan` already has it or it is invalid, as values from a log can be."""
    try:
        Recipe.model_validate(dict(change))
    except ValidationError:
        return None
    if not change or (plan and _contains(plan.model_dump(mode="json"), change.get("gpu", change))):
        return None
    return tomlkit.dumps(change)


def combine_changes(changes: list[str]) -> str | None:
    merged: dict[str, Any] = {}
    for change in changes:
        merged = merge_tables(merged, tomlkit.parse(change).unwrap())
    return render_change(merged)


def _contains(table: Mapping[str, Any], change: Mapping[str, Any]) -> bool:
    def has(present: Any, wanted: Any) -> bool:
        if isinstance(wanted, dict):
            return _contains(present, wanted)
        return all(item in present for item in wanted) if isinstance(wanted, list) else str(present) == str(wanted)

    return all(key in table and has(table[key], value) for key, value in change.items())


def pin_downloads(change: str, hash_of: Callable[[str], str]) -> str:
    """Fill in each missing download hash with the hash of the file now at its URL.

    Only the diagnoses that earlier releases stored suggest a download.
    """
    document = tomlkit.parse(change)
    for entry in document.get("downloads", ()):
        entry["sha256"] = entry["sha256"] or hash_of(str(entry["url"]))
    return document.as_string()


def allow_hosts(recipe: str | None, hosts: Sequence[str]) -> str:
    """Add to the recipe's `download-hosts`, for all of its builds."""
    return _merged(recipe, {_HOSTS: list(dict.fromkeys(hosts))})


def apply_change(recipe: str | None, change: str, target: Target | None = None, ref_name: str | None = None) -> str:
    """Merge `change` into `recipe`, keeping comments and layout. Without a recipe, make one with `inherit = true`."""
    wanted = tomlkit.parse(change).unwrap()
    wanted_flat = {
        key: value for key, value in (wanted | wanted.get("gpu", {})).items() if key not in ("gpu", "downloads")
    }
    # If the recipe's [gpu] table would override the change, try again with the change under [gpu].
    for placed in (wanted, {"gpu": wanted_flat}) if target and target.gpu else (wanted,):
        text = _merged(recipe, placed)
        if target is None or _contains(
            make_plan(parse_recipe(text), target, ref_name).model_dump(mode="json"), wanted_flat
        ):
            return text
    raise InputError("fix-does-not-fit", "An override of the recipe would undo this fix.", "Edit the recipe by hand.")


def _merged(recipe: str | None, change: Mapping[str, Any]) -> str:
    document = tomlkit.parse(plain_text(recipe or "inherit = true").rstrip() + "\n")
    table: Any = document
    for key in recipe_table_in(document):
        table = table[key]
    _merge_into(table, change)
    text = document.as_string()
    try:
        parse_recipe(text)
    except InputError as error:
        raise InputError("fix-does-not-fit", f"With this fix: {error.message}", "Edit the recipe by hand.") from error
    return text


def _merge_into(table: MutableMapping[str, Any], change: Mapping[str, Any]) -> None:
    for name, value in change.items():
        # A recipe may spell a key with underscores, and may not have it both ways.
        key = underscored if (underscored := name.replace("-", "_")) in table and name == _HOSTS else name
        present = table.get(key)
        if isinstance(value, dict) and isinstance(present, dict):
            _merge_into(present, value)
        elif isinstance(value, list) and present is not None:
            if isinstance(present, dict):
                table[key] = [table.pop(key).unwrap(), *value]
                continue
            if not isinstance(present, list):
                table[key] = split_flags(str(present)) if key.endswith("flags") else [str(present)]
            _extend(key, table[key], value)
        else:
            table[key] = value


def _extend(key: str, present: Any, added: list[Any]) -> None:
    """Append `added` to a list, replacing items about the same subject.

    A flag's value may be the next item, so either all items are added or none.
    """
    replaced = {subject_of(key, item) for item in added} - {None}
    for position in reversed(range(len(present))):
        if not isinstance(present[position], int | float) and subject_of(key, present[position]) in replaced:
            del present[position]
    if key.replace("_", "-") == _HOSTS:
        added = [host for host in added if host not in map(parse_host, present)]
    if not all(item in present for item in added):
        for item in added:
            inline = tomlkit.inline_table()
            if isinstance(item, dict) and not isinstance(present, AoT):
                inline.update(item)
            present.append(inline or item)
