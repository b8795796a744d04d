"""Where the build step's time went. It is only ever shown: no lock, wheel or provenance holds it."""

from enum import StrEnum, auto

from pydantic import BaseModel, Field


class FileKind(StrEnum):
    COMPILE = auto()
    LINK = auto()
    CRATE = auto()


class TimedFile(BaseModel, frozen=True):
    name: str = Field(description="A source file's path, a linked file's name, or a crate.")
    kind: FileKind
    seconds: float
    cached: bool | None = Field(default=None, description="Whether the compiler cache had it; null if not known.")


class Timings(BaseModel, frozen=True):
    """The parts are in seconds on the clock, and do not overlap, however many compilers ran at once."""

    configure: float
    compile: float
    link: float
    files: int = Field(description="How many compiles, links and crates were timed.")
    slowest: list[TimedFile] = Field(description="The slowest of those, longest first.")

    @property
    def parts(self) -> dict[str, float]:
        parts = {"configure": self.configure, "compile": self.compile, "link": self.link}
        return {name: seconds for name, seconds in parts.items() if seconds}
