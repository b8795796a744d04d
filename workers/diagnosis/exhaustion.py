"""Weighs a log's words about a full disk or memory, in a build where the machine reported neither."""

from collections.abc import Sequence

from wheelyard.workers.diagnosis.languages import in_english
from wheelyard.workers.diagnosis.matching import Sighting
from wheelyard.workers.diagnosis.rulebook import formats, rules
from wheelyard.workers.diagnosis.scanning import OVERRIDING, first_error_in
from wheelyard.workers.diagnosis.text import NumberedLine

UNCONFIRMED = {
    "disk-full": "A tool says that it has no space, but the disk did not fill up. Look at where it writes: /dev/shm is "
    "small, and a quota or `ulimit -f` may apply.",
    "out-of-memory": "A tool says that it ran out of memory or was killed, but the kernel killed nothing. Look for a "
    "`ulimit`, or a program such as earlyoom, and run fewer jobs at once.",
}


def first_error_despite_claims(lines: Sequence[NumberedLine]) -> Sighting | None:
    """Return the first error. A claim of a full disk or memory counts only if it is a failing command's last word."""
    claim = first_error_in(lines, failed=True)
    if claim is None or claim.cause not in OVERRIDING:
        return claim
    patterns = [rule.pattern for rule in rules() if rule.cause in OVERRIDING]

    def without_claims(line: NumberedLine) -> NumberedLine:
        text = in_english(line[1])
        return (line[0], "") if any(pattern.search(text) for pattern in patterns) else line

    other = first_error_in(map(without_claims, lines), failed=True)
    if other and other.tool and other.line > claim.line:
        return other
    after = (text for number, text in lines if number > claim.line)
    following = next((text for text in after if text and text != "compilation terminated."), None)
    is_last_word = following is None or following.startswith("Traceback") or formats().consequence.search(following)
    return claim if is_last_word else other
