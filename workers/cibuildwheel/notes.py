"""Reports what became of an option."""

from collections.abc import Callable
from dataclasses import dataclass

from wheelyard.core.addresses import hide_credentials
from wheelyard.core.records import Finding


@dataclass(frozen=True)
class Notes:
    report: Callable[[Finding], None]

    def warn(self, key: str, text: str, code: str = "not-honoured") -> None:
        self.report(Finding.warning(code, _about(key, text)))

    def inform(self, key: str, text: str, code: str = "not-honoured") -> None:
        """For a difference that does not make the wheel worse."""
        self.report(Finding.info(code, _about(key, text)))


def _about(key: str, text: str) -> str:
    return hide_credentials(f"{key[:80]} in [tool.cibuildwheel] {text}")
