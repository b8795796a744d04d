"""Parses a PEP 508 requirement that anyone may have written."""

from packaging.requirements import Requirement

from wheelyard.core.nesting import check_marker_nesting


def read_requirement(text: str) -> Requirement:
    """Raise ValueError, with a reason of one line, if `text` is not one requirement."""
    check_marker_nesting(text)
    try:
        return Requirement(text)
    except (ValueError, SyntaxError, RecursionError) as error:  # packaging reads a marker's strings as Python
        raise ValueError(str(error).partition("\n")[0][:200]) from None
