"""Finds the first error that stopped a build, in one pass over its log and in bounded memory."""

import itertools
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

from wheelyard.workers.diagnosis.excerpts import Excerpt
from wheelyard.workers.diagnosis.hints import Hints
from wheelyard.workers.diagnosis.languages import in_english
from wheelyard.workers.diagnosis.matching import Matcher, Sighting
from wheelyard.workers.diagnosis.names import known_spelling
from wheelyard.workers.diagnosis.rulebook import ErrorFormat, formats, rules
from wheelyard.workers.diagnosis.text import NumberedLine

# These causes make other tools fail in misleading ways, sometimes earlier in the log, so they take priority.
OVERRIDING = ("out-of-memory", "disk-full")
# Scripts often catch these tools' errors and continue without saying so. maturin's only repeats an earlier one.
_OFTEN_SURVIVED = ("python", "git", "configure", "maturin", "other")
_LOOK_AHEAD = 60
_NEAR = 15
_FAR = 300
_LONGEST_MESSAGE = 3000
# Skipped for speed: most lines of a log only say what is being compiled, copied or checked.
_ROUTINE = re.compile(
    r"\[ {0,2}[0-9]+(?:%|/[0-9]+)\] (?:Buil|Link|Compil|Generat)|copying |adding '|creating "
    r"|-- (?:Looking|Perform|Install)|\S{0,200}(?:gcc|cc|\+\+) -|Compiling \S+ v[0-9]|byte-compiling "
    r"|libtool: (?:compile|link): |In file included from "
)
_ABOUT_VERSION = re.compile(r"(?i)\b(?:git|tags?|commit|revision|version)\b|ValueError")


def first_error(lines: Iterable[str], first_number: int = 1, *, failed: bool = False) -> Sighting | None:
    """Return the first fatal error, or None. With `failed`, success messages in the log are ignored."""
    excerpt = Excerpt(first_number)
    excerpt.read(lines)
    return first_error_in(excerpt.lines(), failed=failed)


def first_error_in(lines: Iterable[NumberedLine], *, failed: bool) -> Sighting | None:
    scan, last_line = _Scan(), 0
    for (number, line), following in _with_following(iter(lines)):
        scan.read(number, line, following)
        last_line = number if line else last_line
    return scan.result(failed, last_line)


def _with_following(lines: Iterator[NumberedLine]) -> Iterator[tuple[NumberedLine, deque[NumberedLine]]]:
    ahead = deque(itertools.islice(lines, _LOOK_AHEAD))
    for line in lines:
        ahead.append(line)
        yield ahead.popleft(), ahead
    while ahead:
        yield ahead.popleft(), ahead


class _Scan:
    def __init__(self) -> None:
        self._formats = formats()
        self._standalone_rules = [rule for rule in rules() if rule.alone]
        self._overriding = [rule for rule in self._standalone_rules if rule.cause in OVERRIDING]
        self._skip_until = self._last_line = 0
        self._start_over()

    def _start_over(self) -> None:
        # The first error since the build last made progress, and the line at which a command then failed, or 0.
        self._error: Sighting | None = None
        self._confirmed = 0
        self._survived: Sighting | None = None
        # A line that counts only if a failure follows it.
        self._suspect: Sighting | None = None
        self._suspect_until = 0
        self._heading: Sighting | None = None
        self._unexplained: Sighting | None = None
        self._in_traceback = False
        self._matcher = Matcher()
        self._hints = Hints(self._matcher)
        self._succeeded = False

    def read(self, number: int, shown: str, following: Iterable[NumberedLine]) -> None:
        if not shown or number <= self._skip_until or (_ROUTINE.match(shown) and " error: " not in shown):
            return
        self._last_line, line, known = number, in_english(shown), self._formats
        if known.restart.search(line):
            self._start_over()
        elif known.success.match(line):
            self._succeeded = True
        elif self._confirmed:
            self._succeeded &= not (known.consequence.search(line) or known.heading.search(line))
            if number - self._confirmed < _FAR and (found := self._matcher.match(self._overriding, line)):
                self._record_error(Sighting(number, shown, *found))
        elif known.progress.match(line):
            self._survived, self._error, self._suspect = self._error or self._survived, None, None
            self._hints.forget()
            self._in_traceback = False
        elif line.startswith("Traceback"):
            self._in_traceback = True
            self._suspect_until = number + _FAR if self._has_suspect else 0
        elif known.chained.match(line):
            self._error = None if self._error and self._error.is_vague else self._error
        elif known.probe.match(line):
            self._hints.remember(number, shown)
        elif not known.harmless.search(line):
            self._read_message(number, shown, line, following)

    def _read_message(self, number: int, shown: str, line: str, following: Iterable[NumberedLine]) -> None:
        known = self._formats
        self._matcher.note_download(line)
        failure, heading = known.consequence.search(line), known.heading.search(line)
        if heading:
            self._heading, self._suspect, self._succeeded = Sighting(number, shown), None, False
        plain = failure or heading or known.echo.search(line)
        form = None if plain else next((each for each in known.errors if each.pattern.search(line)), None)
        if form:
            self._read_error(number, shown, form, following)
        elif found := self._matcher.match(self._standalone_rules, line):
            sighting = Sighting(number, shown, *found)
            if found[0].alone == "sure":
                self._record_error(sighting)
            elif not (failure and self._has_suspect):
                self._suspect, self._suspect_until = self._better_suspect(sighting), number + _NEAR
        elif not plain and not self._in_traceback:
            self._hints.remember(number, shown)
        if failure:
            self._confirm(Sighting(number, shown))

    def _better_suspect(self, later: Sighting) -> Sighting:
        """Of a series of attempts, the first download or the first name that the tables have says most."""
        earlier = self._suspect
        if earlier is None or not self._has_suspect or earlier.cause != later.cause:
            return later
        is_known = earlier.cause == "missing-library" and known_spelling(earlier.values.get("subject", ""))
        return earlier if is_known or earlier.cause == "network" else later

    def _read_error(self, number: int, shown: str, form: ErrorFormat, following: Iterable[NumberedLine]) -> None:
        parts, self._in_traceback = [shown], False
        for later, line in itertools.islice(following, form.lines):
            if self._formats.boundary.search(line):
                break
            parts += [line] if line and not self._formats.interleaved.match(line) else []
            if form.ignored:
                if not self._is_continuation(in_english(line)):
                    break
                self._skip_until = later
        if form.ignored:
            self._hints.remember(number, " ".join(parts)[:_LONGEST_MESSAGE])
            return
        message = " ".join(" ".join(map(in_english, parts)).split())[:_LONGEST_MESSAGE]
        fitting = [rule for rule in rules() if form.tool in rule.within or not rule.within]
        replaceable = self._error is not None and self._error.tool in _OFTEN_SURVIVED
        found = self._matcher.match(fitting if self._error is None or replaceable else self._overriding, message)
        text = " ".join(parts[: max(form.shown, 2 if shown.endswith((":", " '")) else 1)])
        rule, values = found or (None, {})
        sighting = Sighting(number, text, rule, values, form.probes and not (rule and rule.alone == "sure"), form.tool)
        if self._error and replaceable and (self._error.is_vague or self._error.cause not in (*OVERRIDING, "network")):
            clearer = sighting.clarity > self._error.clarity
            self._error = None if clearer or form.tool not in _OFTEN_SURVIVED else self._error
        elif self._error and self._error.cause == sighting.cause == "network":
            self._error = replace(self._error, values={**sighting.values, **self._error.values})
        self._record_error(sighting, message)

    def _is_continuation(self, line: str) -> bool:
        """Return whether `line` continues a warning, that is, starts no error. Indentation is already stripped."""
        announcing = (self._formats.consequence, *(form.pattern for form in self._formats.errors))
        sure = (rule.pattern for rule in self._standalone_rules if rule.alone == "sure")
        return not any(pattern.search(line) for pattern in (*announcing, *sure))

    def _record_error(self, sighting: Sighting, message: str = "") -> None:
        self._succeeded, self._unexplained = False, None
        if self._error is None:
            self._error = self._reason_for(sighting, message) or sighting
        elif sighting.cause in OVERRIDING and self._error.cause not in OVERRIDING:
            # A job killed after another job failed with a clear cause is not the reason for the failure.
            self._error = self._error if self._confirmed and not self._error.is_vague else sighting

    def _reason_for(self, error: Sighting, message: str) -> Sighting | None:
        """Return an earlier line that says more than the error itself."""
        suspect = self._suspect if self._has_suspect else None
        if suspect and error.tool == "git" and (suspect.rule == error.rule or suspect.cause == "missing-tool"):
            return suspect  # ssh or a filter gives the reason, and git only says that it failed
        if not error.is_vague or error.tool in ("compiler", "linker"):
            return None
        # Many scripts ask git for a version and go on without one, so an error in their own words must be about that.
        if suspect and (suspect.cause != "no-version-from-git" or error.rule or _ABOUT_VERSION.search(message)):
            return suspect
        hint = self._hints.explain_error(message)
        return replace(hint, tool=error.tool) if hint and not hint.is_vague else None

    def _confirm(self, failure: Sighting) -> None:
        self._succeeded = self._in_traceback = False
        if self._error is None and self._has_suspect:
            self._error = self._suspect
        elif self._error is None and self._is_near(self._survived, _FAR) and "error: command" in failure.text:
            self._error = self._survived  # setuptools went on with another extension meanwhile
        if self._error:
            self._confirmed = failure.line
        elif self._unexplained is None:
            self._unexplained = self._hints.explain_exit(*filter(None, (self._heading, failure)))

    def result(self, failed: bool, last_line: int) -> Sighting | None:
        if self._succeeded and not failed:
            return None
        if self._error:
            return self._error
        if self._survived and not self._unexplained and (failed or not self._survived.may_be_probe):
            return self._survived
        is_cut_short = self._unexplained is None and (self._heading is not None or self._in_traceback)
        if self._is_near(self._suspect, 3) or (self._has_suspect and (is_cut_short or self._hints.ends_badly())):
            return self._suspect
        if is_cut_short and self._heading:
            return self._hints.explain_exit(self._heading)
        return self._unexplained or self._hints.explain_end(last_line)

    @property
    def _has_suspect(self) -> bool:
        return self._suspect is not None and self._last_line <= self._suspect_until

    def _is_near(self, sighting: Sighting | None, lines: int) -> bool:
        return sighting is not None and self._last_line - sighting.line <= lines
