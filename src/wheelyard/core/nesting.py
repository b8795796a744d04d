"""Measures the nesting of a text before a parser sees it: parsers recurse, and tomllib is quadratic in a dotted key."""

import json
import re
from itertools import accumulate
from operator import indexOf

from wheelyard.core.limits import DEEPEST_JSON, DEEPEST_NESTING

# Each closing quote is optional, so that an unclosed string is scanned only once.
_TOML_TEXT = re.compile(
    r'''"""(?:[^"\\]++|\\.|"(?!""))*+"{0,5}|"(?:[^"\\\n]++|\\.)*+"?'''
    r"""|'''(?:[^']++|'(?!''))*+'{0,5}|'[^'\n]*+'?|#[^\n]*+""",
    re.DOTALL,
)
_JSON_TEXT = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_MARKER_TEXT = re.compile(r""""[^"]*+"|'[^']*+'""")
_LONG_KEY = re.compile(rf"(?:\.[^.\n=,\]]*+){{{DEEPEST_NESTING}}}")
_STEPS = {**dict.fromkeys("([{", 1), **dict.fromkeys(")]}", -1), "\n": 0}
_NO_STEP = re.compile(r"[^()\[\]{}\n]+")


class TooDeepError(ValueError):
    def __init__(self, what: str, limit: int, line: int) -> None:
        super().__init__(f"{what} nested more than {limit} levels deep")
        self.line = line


def check_toml_nesting(text: str) -> None:
    bare = _TOML_TEXT.sub(lambda found: "\n" * found[0].count("\n"), text)
    if key := _LONG_KEY.search(bare):
        raise TooDeepError("a dotted key is", DEEPEST_NESTING, bare.count("\n", 0, key.start()) + 1)
    _check_brackets(bare, "lists or tables are", DEEPEST_NESTING)


def check_json_nesting(content: bytes) -> None:
    """Decode `content` as json.loads does, which may raise UnicodeDecodeError."""
    text = content.decode(json.detect_encoding(content), "surrogatepass")
    _check_brackets(_JSON_TEXT.sub("", text), "its lists or objects are", DEEPEST_JSON)


def check_marker_nesting(requirement: str) -> None:
    _check_brackets(_MARKER_TEXT.sub("", requirement), "its brackets are", DEEPEST_NESTING)


def _check_brackets(bare: str, what: str, limit: int) -> None:
    steps = _NO_STEP.sub("", bare)
    try:
        position = indexOf(accumulate(map(_STEPS.__getitem__, steps)), limit + 1)
    except ValueError:
        return
    raise TooDeepError(what, limit, steps.count("\n", 0, position) + 1)
