"""A problem that preflight found, with its fix."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from wheelyard.core.errors import InputError, WheelyardError
from wheelyard.core.records import Diagnosis, Finding, Severity
from wheelyard.recipes.changes import render_change
from wheelyard.recipes.plans import Plan


@dataclass(frozen=True)
class PreflightProblem:
    cause: str
    subject: str | None
    message: str
    fix: str
    # A certain problem stops the build. Any other is a warning.
    certain: bool
    change: Mapping[str, Any] = field(default_factory=dict)
    is_bad_input: bool = False

    @classmethod
    def of(cls, error: WheelyardError) -> "PreflightProblem":
        return cls(
            error.code, None, error.message, error.hint, certain=True, is_bad_input=isinstance(error, InputError)
        )

    @classmethod
    def missing(cls, kind: str, name: str, wanted_by: str, plan: Plan, *, certain: bool) -> "PreflightProblem":
        from wheelyard.workers.diagnosis.fixes import remedy_for_missing  # most builds never need the rules

        remedy = remedy_for_missing(kind, name, plan)
        place = "among the build requirements" if kind == "module" else "in the image"
        message = f"{remedy.subject} is not {place}, and {wanted_by} needs it."
        fix = remedy.fix.removeprefix(f"{remedy.subject} is missing. ")
        return cls(remedy.cause, remedy.subject, message, fix, certain, remedy.change)

    @classmethod
    def empty_submodule(cls, path: str, wanted_by: str | None, *, certain: bool) -> "PreflightProblem":
        message = f"{path} is empty or missing" + (f", and {wanted_by} needs it." if wanted_by else ".")
        fix = "Build from the git repository, with that submodule committed and its URL in .gitmodules."
        return cls("missing-submodule", path, message, fix, certain)

    def diagnosis(self, plan: Plan) -> Diagnosis:
        change = render_change(self.change, plan)
        return Diagnosis(
            cause=self.cause, subject=self.subject, line=None, fix=self.fix, error=self.message, recipe=change
        )

    @property
    def finding(self) -> Finding:
        severity = Severity.ERROR if self.certain else Severity.WARNING
        return Finding(code=self.cause, severity=severity, message=f"{self.message} {self.fix}".rstrip())
