"""The lock: everything that can change a wheel's bytes, resolved to hashes.

Give every new field `Field(exclude_if=...)`, so that it is written only when it is used. Locks that do not use it then
keep their digests, and earlier versions of Wheelyard can still read them.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, StrictBool, StrictInt

from wheelyard import __version__
from wheelyard.core.files import digest_of
from wheelyard.core.limits import MOST_LFS_BYTES, MOST_LFS_FILES
from wheelyard.core.records import Addition
from wheelyard.core.targets import Target
from wheelyard.images.layers import Layer, OwnImage, Sha256
from wheelyard.recipes.model import WheelTest
from wheelyard.recipes.plans import Plan
from wheelyard.recipes.values import InnerPath
from wheelyard.wheels.artifacts import Artifact
from wheelyard.workers.lock import format1

FORMAT = 1
# The lock's name in a bundle, and among the files of a failed build.
LOCK_NAME = "lock.json"
LFS_LIMITS = f"{MOST_LFS_FILES:,} Git LFS files, of {MOST_LFS_BYTES >> 30} GiB in all"
RECORDED_HEADERS = ("content-type", "content-encoding", "content-disposition", "location")


class _Part(BaseModel, frozen=True, extra="forbid"):
    pass


class LfsObject(_Part, frozen=True):
    """The file that a Git LFS pointer stands for."""

    sha256: Sha256
    size: StrictInt = Field(ge=0)


class Submodule(_Part, frozen=True):
    path: str
    url: str
    commit: str
    tags: dict[str, str]
    lfs: dict[str, LfsObject] = Field(default={}, exclude_if=lambda files: not files)


class GitSource(_Part, frozen=True):
    kind: Literal["git"] = "git"
    url: str
    commit: str
    branch: str | None
    tags: dict[str, str]
    submodules: tuple[Submodule, ...]
    epoch: int
    # Set for a folder with uncommitted changes: an archive of its files, and the paths added to git since the commit.
    snapshot: Sha256 | None = None
    added: tuple[str, ...] = ()
    # The Git LFS files, by their paths in this repository. A pointer that is not listed stays a pointer.
    lfs: dict[str, LfsObject] = Field(default={}, exclude_if=lambda files: not files)

    @property
    def repositories(self) -> "list[GitSource | Submodule]":
        return [self, *self.submodules]

    @property
    def lfs_files(self) -> dict[str, LfsObject]:
        """The Git LFS files of the repository and its submodules, by their paths in the whole tree."""
        below = {f"{each.path}/{path}": file for each in self.submodules for path, file in each.lfs.items()}
        return self.lfs | below


class ArchiveSource(_Part, frozen=True):
    kind: Literal["sdist", "snapshot"]
    url: str
    sha256: Sha256
    epoch: int


Source = Annotated[GitSource | ArchiveSource, Field(discriminator="kind")]


class Crate(_Part, frozen=True):
    name: str = Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_-]{0,99}$")
    version: str = Field(pattern=r"^[0-9][0-9A-Za-z.+-]{0,99}$")
    sha256: Sha256


class GitCrates(_Part, frozen=True):
    """The crates that come from one commit of a repository."""

    # How Cargo.lock names their source, as in `git+URL?branch=main#COMMIT`.
    cargo_source: str
    source: GitSource
    folders: tuple[InnerPath, ...]


def _cargo_lock_path(path: str) -> str:
    if path.rpartition("/")[2] != "Cargo.lock":
        raise ValueError("only a Cargo.lock can be resolved")
    return path


class Dependencies(_Part, frozen=True):
    """What a source's own package manager would download during the build."""

    crates: tuple[Crate, ...] = ()
    git_crates: tuple[GitCrates, ...] = ()
    # The text of each Cargo.lock that Wheelyard had to resolve, by its path in the source.
    resolved_files: dict[Annotated[InnerPath, AfterValidator(_cargo_lock_path)], str] = {}

    def __bool__(self) -> bool:
        return bool(self.crates or self.git_crates or self.resolved_files)


class WheelPin(_Part, frozen=True):
    """A requirement that has a wheel. `url` is set only where the requirement itself named one."""

    name: str
    version: str
    filename: str
    sha256: Sha256
    url: str | None = None
    # The installation that wrote the lock built it. No upstream index has it, or is asked for it.
    built_here: StrictBool = Field(default=False, exclude_if=lambda built_here: not built_here)


class SourcePin(_Part, frozen=True):
    """A requirement that has no wheel, and is built in a sandbox."""

    name: str
    version: str
    source: Source
    package_dir: str
    built_with: tuple["WheelPin | SourcePin", ...]
    dependencies: Dependencies = Field(default=Dependencies(), exclude_if=lambda found: not found)


Pin = WheelPin | SourcePin


def is_header_value(text: str) -> bool:
    return 0 < len(text) <= 500 and text.isascii() and text.isprintable()


def _check_headers(headers: dict[str, str]) -> dict[str, str]:
    if not all(name in RECORDED_HEADERS and is_header_value(value) for name, value in headers.items()):
        raise ValueError(f"only {', '.join(RECORDED_HEADERS)} can be recorded, each as one line of ASCII")
    return headers


class RecordedFile(_Part, frozen=True):
    """A file that the build downloaded by itself. `url` is what it asked for, before any redirect or mirror."""

    kind: Literal["file"] = "file"
    url: str
    sha256: Sha256
    size: StrictInt = Field(ge=0)
    headers: Annotated[dict[str, str], AfterValidator(_check_headers)]


class RecordedRepository(_Part, frozen=True):
    """The part of a git repository that the build fetched by itself, and used."""

    kind: Literal["git"] = "git"
    url: str
    # The last one that was checked out.
    commit: str
    other_commits: tuple[str, ...]
    default_branch: str | None
    refs: dict[str, str]
    # The stored file that has their history, in the installation that recorded it.
    pack: Sha256
    size: StrictInt = Field(ge=0)

    @property
    def commits(self) -> list[str]:
        return [self.commit, *self.other_commits]

    @property
    def objects(self) -> list[str]:
        return sorted({*self.commits, *self.refs.values()})

    @property
    def key(self) -> str:
        """Names its pack in a bundle."""
        return digest_of(self.objects)


Recorded = Annotated[RecordedFile | RecordedRepository, Field(discriminator="kind")]


def source_identity(source: Source) -> dict[str, Any]:
    """Return the source without its addresses: where it came from cannot change a wheel's bytes."""
    return format1.hashed_source(source.model_dump(mode="json"))


def pin_identity(pin: Pin) -> dict[str, Any]:
    return format1.hashed_requirement(pin.model_dump(mode="json"))


def plan_identity(plan: Plan) -> dict[str, Any]:
    """Return the recipe keys that can change a wheel's bytes, without those at their defaults."""
    return format1.hashed_recipe(plan.model_dump(mode="json"))


def _with_their_requirements(pins: Iterable[Pin]) -> Iterator[Pin]:
    for pin in pins:
        yield pin
        yield from _with_their_requirements(pin.built_with if isinstance(pin, SourcePin) else ())


class Sdist(_Part, frozen=True):
    """The sdist that a lock's wheels are built from."""

    file: Artifact
    # The inputs that make it, which may be those of another Python or platform. None if it is the source itself.
    made_by: "Lock | None"


class Lock(_Part, frozen=True):
    revision: StrictInt
    source: Source
    release: bool
    python: str
    variant: str
    platform: str
    recipe: Plan
    architectures: tuple[str, ...]
    toolchain: tuple[Layer, ...]
    own_image: OwnImage | None
    requirements: tuple[Pin, ...]
    # The names of its toolchains other than C and CUDA.
    added_toolchains: tuple[str, ...] = Field(default=(), exclude_if=lambda names: not names)
    dependencies: Dependencies = Field(default=Dependencies(), exclude_if=lambda found: not found)
    # What the build downloaded by itself. The lock step does not know these yet; the build step adds them.
    downloads: tuple[Recorded, ...] = Field(default=(), exclude_if=lambda downloads: not downloads)
    sdist: Sdist | None = Field(default=None, exclude_if=lambda sdist: sdist is None)

    # The JSON that a stored lock was read from. Its digest comes from this, and never from today's models.
    _stored: format1.Json | None = None
    _written_by: str | None = __version__

    @property
    def written_by(self) -> str | None:
        return self._written_by

    @cached_property
    def digest(self) -> str:
        return format1.digest(self._as_json())

    def hashed_inputs(self) -> dict[str, Any]:
        return format1.hashed_inputs(self._as_json())

    def _as_json(self) -> format1.Json:
        return self._stored or self.model_dump(mode="json")

    def with_downloads(self, downloads: tuple[Recorded, ...]) -> "Lock":
        """Not `model_copy`, which would keep the digest."""
        return Lock(**{name: getattr(self, name) for name in Lock.model_fields} | {"downloads": downloads})

    @property
    def parts(self) -> "list[Lock]":
        """This lock, and the one that makes its sdist. A rebuild needs the inputs of both."""
        return [self, self.sdist.made_by] if self.sdist and self.sdist.made_by else [self]

    def files_with(self, wheels: Iterable[Artifact]) -> list[Artifact]:
        """Return what a rebuild makes: these wheels, and the sdist unless that is the source."""
        return [*wheels, self.sdist.file] if self.sdist and self.sdist.made_by else list(wheels)

    @property
    def downloaded_files(self) -> list[RecordedFile]:
        return [each for each in self.downloads if isinstance(each, RecordedFile)]

    @property
    def downloaded_repositories(self) -> list[RecordedRepository]:
        return [each for each in self.downloads if isinstance(each, RecordedRepository)]

    @property
    def downloaded_hashes(self) -> set[str]:
        """The stored files that a replay needs."""
        return {*(each.sha256 for each in self.downloaded_files), *(each.pack for each in self.downloaded_repositories)}

    @property
    def target(self) -> Target:
        return Target(self.python, self.variant, self.platform, against=self.recipe.against)

    @property
    def build_tag(self) -> str | None:
        """The wheel's build tag. It separates two commits with the same version, and makes pip prefer the later."""
        return None if self.release else f"{self.source.epoch}_{self.digest[:8]}"

    @property
    def all_pins(self) -> list[Pin]:
        """The build requirements, and the requirements of those that are built from source."""
        return list(_with_their_requirements(self.requirements))

    @property
    def wheel_pins(self) -> list[WheelPin]:
        return [pin for pin in self.all_pins if isinstance(pin, WheelPin)]

    @property
    def source_pins(self) -> list[SourcePin]:
        return [pin for pin in self.all_pins if isinstance(pin, SourcePin)]

    @property
    def all_dependencies(self) -> list[Dependencies]:
        return [self.dependencies, *(pin.dependencies for pin in self.source_pins)]

    @property
    def crates(self) -> list[Crate]:
        """The crates of the project, and of the requirements that are built from source."""
        return list(dict.fromkeys(crate for each in self.all_dependencies for crate in each.crates))

    @property
    def git_crates(self) -> list[GitCrates]:
        return [crates for each in self.all_dependencies for crates in each.git_crates]

    @property
    def sources(self) -> list[Source]:
        """The project's source, then those of the requirements that are built from source, then git crates."""
        return [self.source, *(pin.source for pin in self.source_pins), *(each.source for each in self.git_crates)]

    @property
    def addresses(self) -> list[str]:
        """The URLs and paths of its sources and requirements, except those on the package index."""
        urls = [pin.url for pin in self.wheel_pins if pin.url]
        for source in self.sources:
            urls += [source.url] if isinstance(source, ArchiveSource) else [each.url for each in source.repositories]
        return [url for url in urls if not url.startswith("pypi:")]


class PassedTest(BaseModel, frozen=True):
    test: WheelTest
    requirements: tuple[Pin, ...]
    on_gpu: bool = False
    # The import check's outcome for each module, such as `ok` or `needs psutil`.
    imports: dict[str, str] = Field(default={}, exclude_if=lambda outcomes: not outcomes)
    # Why this is the default test, if the project's [tool.cibuildwheel] has another.
    replaces_ci_test: str | None = Field(default=None, exclude_if=lambda reason: reason is None)


class LockFile(BaseModel, frozen=True):
    """The contents of `x.whl.lock.json`. Read one with `reading.read_lock`."""

    format: StrictInt = FORMAT
    # The version of Wheelyard; None in the earliest locks.
    written_by: str | None = Field(default=None, max_length=100, pattern=r"^[\w.+!-]+$")
    digest: Sha256
    # Empty for a build that failed.
    wheels: tuple[Artifact, ...]
    inputs: Lock
    tested: PassedTest | None
    # Why Wheelyard put these into the recipe's `packages`. The reasons are not part of the digest.
    added: tuple[Addition, ...] = Field(default=(), exclude_if=lambda added: not added)

    _content: bytes | None = None

    @classmethod
    def of(
        cls,
        lock: Lock,
        wheels: tuple[Artifact, ...] = (),
        tested: PassedTest | None = None,
        added: tuple[Addition, ...] = (),
    ) -> Self:
        return cls(written_by=__version__, digest=lock.digest, wheels=wheels, inputs=lock, tested=tested, added=added)

    @classmethod
    def from_stored(cls, document: format1.Json, content: bytes) -> Self:
        """`document` is `content`, parsed. A recipe key that it lacks gets format 1's default, not today's."""
        inputs = document["inputs"]
        recipe = {**format1.RECIPE_DEFAULTS, **inputs["recipe"]}
        lock_file = cls.model_validate({**document, "inputs": {**inputs, "recipe": recipe}})
        lock_file._content, lock_file.inputs._stored = content, inputs
        lock_file.inputs._written_by = lock_file.written_by
        return lock_file

    def render(self) -> bytes:
        """Return the file's bytes. For a stored lock, these are the bytes that were read."""
        return self._content or self.model_dump_json(indent=1).encode() + b"\n"
