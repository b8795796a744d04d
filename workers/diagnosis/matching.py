"""Matches one message against the rules."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from wheelyard.workers.diagnosis.names import known_spelling
from wheelyard.workers.diagnosis.rulebook import DiagnosisRule, sentence_cue

_ADDRESS = re.compile(r"\b(?:https?|ftp|git|ssh)://(?:[^\s/@]{1,200}@)?(?P<host>[\w.-]+)")
_HOST = re.compile(
    r"(?:resolve host(?:name| address)?:? '?|onnect to (?:host )?|host='|download from |\bgit@)"
    r"(?P<host>[\w-]+(?:\.[\w-]+)+)"
)


@dataclass(frozen=True)
class Sighting:
    line: int
    text: str
    rule: DiagnosisRule | None = None
    values: Mapping[str, str] = field(default_factory=dict)
    may_be_probe: bool = False
    tool: str | None = None

    @property
    def is_vague(self) -> bool:
        return self.rule is None or self.rule.vague

    @property
    def clarity(self) -> int:
        return (self.rule is not None) + (not self.is_vague)

    @property
    def cause(self) -> str:
        return self.rule.cause if self.rule else "unknown"


class Matcher:
    def __init__(self) -> None:
        self._download: dict[str, str] = {}

    def note_download(self, line: str) -> None:
        """Remember the latest download's host. Tools print it before or with the error."""
        if "://" in line and (found := _ADDRESS.search(line)):
            self._download |= found.groupdict()

    def match(self, candidates: Iterable[DiagnosisRule], text: str) -> tuple[DiagnosisRule, dict[str, str]] | None:
        lowered = text.lower()
        for rule in candidates:
            if rule.lacks and not sentence_cue().search(lowered):
                continue
            for found in rule.pattern.finditer(text):
                # A regex cannot repeat a group name, so alternatives append underscores to it.
                values = {name.rstrip("_"): value for name, value in found.groupdict().items() if value}
                if rule.look_up != "known" or known_spelling(values["subject"]):
                    return rule, self._with_download(text, values) if rule.cause == "network" else values
        return None

    def _with_download(self, text: str, values: dict[str, str]) -> dict[str, str]:
        for pattern in (_ADDRESS, _HOST):
            if found := pattern.search(text):
                values |= {name: value for name, value in found.groupdict().items() if value}
        return self._download | values
