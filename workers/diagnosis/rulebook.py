"""Loads the data files: the tools' error formats, the rules, and the advice for each cause."""

import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

_FOLDER = Path(__file__).parent


class DiagnosisRule(BaseModel, frozen=True, extra="forbid"):
    cause: str
    pattern: re.Pattern[str]
    lacks: str | None = None
    example: str
    gives: str | None = None
    subject: str = "{subject}"
    within: tuple[str, ...] = ()
    alone: Literal["sure", "maybe"] | None = None
    vague: bool = False
    names_undefined_symbol: bool = False
    look_up: Literal["header", "library", "tool", "package", "known", "module"] | None = None
    fix: str | None = None
    recipe: str | None = None


class ErrorFormat(BaseModel, frozen=True, extra="forbid"):
    tool: str
    pattern: re.Pattern[str]
    lines: int = 0
    shown: int = 1
    probes: bool = False
    ignored: bool = False


class Formats(BaseModel, frozen=True, extra="forbid"):
    cues: tuple[str, ...]
    harmless: re.Pattern[str]
    probe: re.Pattern[str]
    aside: re.Pattern[str]
    fallback: re.Pattern[str]
    consequence: re.Pattern[str]
    heading: re.Pattern[str]
    echo: re.Pattern[str]
    progress: re.Pattern[str]
    success: re.Pattern[str]
    restart: re.Pattern[str]
    chained: re.Pattern[str]
    interleaved: re.Pattern[str]
    boundary: re.Pattern[str]
    errors: tuple[ErrorFormat, ...]


@cache
def read_data(name: str) -> dict[str, Any]:
    return tomllib.loads((_FOLDER / name).read_text("utf-8"))


@cache
def formats() -> Formats:
    return Formats.model_validate(read_data("formats.toml"))


@cache
def rules() -> tuple[DiagnosisRule, ...]:
    files = sorted(path.name for path in (_FOLDER / "rules").glob("*.toml"))
    return tuple(_rule(entry) for name in files for entry in read_data(f"rules/{name}")["rules"])


def _rule(entry: dict[str, Any]) -> DiagnosisRule:
    made = {"pattern": _saying_it_lacks(entry["lacks"])} if "lacks" in entry else {}
    return DiagnosisRule.model_validate(made | entry)


@cache
def sentence_cue() -> re.Pattern[str]:
    return re.compile(read_data("sentences.toml")["cue"])


def _saying_it_lacks(thing: str) -> str:
    """Return a pattern for every sentence which says that `thing` is missing."""
    words = read_data("sentences.toml")
    filler = "|".join(words["fillers"].split())
    thing = thing.replace("NOUN", rf"(?!(?:{filler}|{'|'.join(words['no_names'].split())})(?![\w+-]|\.\w))")
    sentences = []
    for number, sentence in enumerate(words["sentences"]):
        suffix = "_" * number
        subject = rf"(?<![\w./+-])(?P<subject{suffix}>(?-x:{thing}))(?<![.-])"
        others = rf"(?![\w+-]|\.\w)(?P<others{suffix}>(?:'?(?:,\ |/|,?\ and\ |\ &\ )'?[\w+-]{{1,40}}){{0,8}}?)"
        named = rf"""[\['"<]{{0,2}}{subject}{others}['">]?"""
        sentences.append(sentence.replace("THING", named).replace("FILLERS", rf"(?:\ (?:{filler})\b:?){{0,6}}"))
    return f"(?ix){'|'.join(sentences)}"


def advice_for(cause: str) -> str:
    return str(read_data("causes.toml")[cause])
