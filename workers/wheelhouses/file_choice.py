"""Chooses, among the files of one version, the wheel to download or the source distribution to build."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from wheelyard.core.wheelhouses import FromSource
from wheelyard.recipes.requirements import Search
from wheelyard.workers.platforms.interpreter import Interpreter
from wheelyard.workers.sources.index import IndexFile


@dataclass(frozen=True)
class FileChoice:
    file: IndexFile
    why: str = ""
    # The published wheel that a source distribution is built in place of.
    instead_of: IndexFile | None = None


@dataclass(frozen=True)
class FileChooser:
    name: str
    interpreter: Interpreter
    search: Search
    from_source: FromSource
    has_listed_hash: Callable[[IndexFile], bool]

    def choose(self, files: Sequence[IndexFile]) -> FileChoice | str:
        """Return the choice, or why none of the files can be used."""
        fitting = [file for file in files if not file.tags or self.interpreter.rank(file.tags) is not None]
        hashed = list(filter(self.has_listed_hash, fitting))
        if fitting and not hashed:
            if any(file.sha256 and self.has_listed_hash(file) for file in files):
                return "the requirements list only its hashes for another Python or platform. Lock them for this one"
            return "none of its files that fit has a hash that the requirements list"
        usable = [file for file in hashed if not file.yanked] or hashed
        wheel = max((file for file in usable if file.tags), key=self._preference, default=None)
        sdist = min((file for file in usable if not file.tags), key=_sdist_order, default=None)
        must_build = self.name in self.from_source.names or not self.search.accepts(self.name, is_wheel=True)
        if wheel and (wheel.pin or not (must_build or self.from_source.is_all)):  # a project's release was built here
            return FileChoice(wheel)
        no_wheel = f"no wheel for Python {self.interpreter.target.python} on {self.interpreter.target.spec.title}"
        if sdist and self.search.accepts(self.name, is_wheel=False):
            return FileChoice(sdist, "It was asked for from source." if wheel else f"It has {no_wheel}.", wheel)
        no_source = self._why_not_built(fitting)
        if wheel and not must_build:
            return FileChoice(wheel, f"It is not built, since {no_source}.")
        return f"it must be built from source, but {no_source}" if wheel else f"it has {no_wheel}, and {no_source}"

    def _why_not_built(self, files: Sequence[IndexFile]) -> str:
        sdists = [file for file in files if not file.tags]
        if not self.search.accepts(self.name, is_wheel=False):
            return "the requirements say --only-binary"
        if any(map(self.has_listed_hash, sdists)):
            return "its source distribution is yanked"
        if sdists:
            return "the requirements do not list the hash of its source distribution"
        return "it has no source distribution"

    def _preference(self, wheel: IndexFile) -> tuple[object, ...]:
        return self.interpreter.satisfies(wheel.requires_python), -(self.interpreter.rank(wheel.tags) or 0), wheel.build


def _sdist_order(file: IndexFile) -> tuple[bool, str]:
    return not file.filename.endswith(".tar.gz"), file.filename
