"""The tables and keys of a recipe. Each key's docstring is its description in the JSON Schema."""

import re
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    StrictBool,
    StrictInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from wheelyard.core.grids import ALL_OPEN, Axes, UsualGrid, parse_axis
from wheelyard.core.limits import MOST_EXCLUSIONS, MOST_OVERRIDES
from wheelyard.core.toolchains import DEFAULT_GCC, DEFAULT_GLIBC
from wheelyard.recipes import values
from wheelyard.recipes.own_wheels import OwnWheelChannels
from wheelyard.recipes.values import Flags, InnerPath, Many, Text

_Size = Annotated[ByteSize, Field(ge=1 << 20, le=1 << 50)]


class Table(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=lambda name: name.replace("_", "-"),
        serialize_by_alias=True,
        use_attribute_docstrings=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _underscores_for_hyphens(cls, table: object) -> object:
        if not isinstance(table, dict):
            return table
        spelled: dict[str, object] = {}
        for key, value in table.items():
            hyphenated = key.replace("_", "-") if key in cls.model_fields else key
            if hyphenated in spelled:
                raise ValueError(f"{hyphenated} is set twice, once with an underscore")
            spelled[hyphenated] = value
        return spelled


class WheelTest(Table):
    """How the wheel is tested, in the bare image."""

    command: Text | None = None
    """A bash command that replaces the default test, which imports each package and extension module."""
    expect: Text | None = None
    """Text that the output must contain on one line, for commands that exit with 0 even when they fail."""
    requires: Many[values.RequirementText] = ()
    """Installed beside the wheel's own dependencies. Each is written as a line of a requirements file."""
    packages: Many[values.CondaSpec] = ()
    """Tools and libraries from conda-forge that the test, or a dependency, expects on the user's machine."""
    extras: Many[values.Name] = ()
    """Extras of the wheel to install."""
    sources: Many[InnerPath] = ()
    """Files and folders of the source to copy into the folder where the command runs."""
    env: dict[values.VariableName, values.Scalar] = {}
    """Environment variables for the test command."""


class CMake(Table):
    """Runs cmake in a build folder, and then make."""

    defines: dict[values.DefineName, values.Define] = {}
    """Each becomes -DNAME=VALUE. true and false become ON and OFF."""
    targets: Many[values.Name] = ()
    """The make targets to build, in order; by default, all."""
    build_dir: values.NewPath = "build"
    """Where cmake runs, below package-dir."""


class Repair(Table):
    """Which libraries are copied into the wheel, and which files are left as they are."""

    exclude: Many[values.LibraryPattern] = ()
    """Libraries to leave out, which a dependency or the user must then supply."""
    bundle: Many[values.LibraryPattern] = ()
    """Large CUDA libraries to bundle, although they are left out by default."""
    ignore: Many[values.InnerPath] = Field(default=(), exclude_if=lambda paths: not paths)
    """Files, folders or globs in a Linux wheel whose binaries are only data. They are not repaired or inspected."""
    strip: StrictBool | None = Field(default=None, exclude_if=lambda strip: strip is None)
    """Remove the symbol tables and debug information from the binaries of a Linux wheel."""


class WorkerNeeds(Table):
    """The build waits for a worker with these resources. Preflight checks for the tools, headers and modules."""

    cores: Annotated[StrictInt, Field(ge=1, le=4096)] | None = None
    memory: _Size | None = None
    disk: _Size | None = None
    """Free disk space needed when the build starts."""
    gpu: StrictBool = False
    """Whether the test needs a GPU."""
    tools: Many[values.FileName] = ()
    headers: Many[values.FileName] = ()
    modules: Many[values.FileName] = ()
    """Python modules, by the names under which they are imported."""


class Download(Table):
    """A file that the worker downloads, with retries, before the offline build starts."""

    url: Many[values.Url] = Field(min_length=1)
    """The file's URL, or a list of mirror URLs."""
    sha256: values.Sha256
    path: values.NewPath
    """Where to put the file in the source tree."""
    unpack: StrictBool = False
    """Unpack the archive at `path`, dropping its top folder if it has only one."""
    fetch_content: values.FileName | None = None
    """The dependency's name in CMake's FetchContent, which then uses this folder instead of downloading."""


class Keys(Table):
    """The keys allowed at the top level, under [gpu], and in an override."""

    package_dir: InnerPath = "."
    """The folder to build. The rest of the source is still available to the build."""
    requires_python: values.PythonSelector | None = None
    """The Python versions that this recipe supports, as in "<3.8". Builds for others are refused."""
    packages: Many[values.CondaSpec] = ()
    """Tools and libraries from conda-forge, for the builder image."""
    windows_packages: Many[values.CondaSpec] = ()
    """Windows builds of C libraries from conda-forge. Used only when building for Windows."""
    requires: Many[values.RequirementText] = ()
    """Extra Python build requirements, or constraints on the project's. Each is a line of a requirements file."""
    own_wheels: OwnWheelChannels = Field(default={}, exclude_if=lambda channels: not channels)
    """Take this service's own wheels as requirements: "release", a branch, or a table by name. Only for an admin."""
    env: dict[values.VariableName, values.Scalar] = {}
    """Environment variables for the build."""
    config_settings: dict[Text, values.Setting] = {}
    """Settings for the PEP 517 backend."""
    before_build: Text | None = None
    """A bash script to run before the build, in the source's top folder. The build sees the variables it exports."""
    command: values.Script | None = None
    """A bash script that builds the wheel, in place of PEP 517 or [cmake]."""
    cmake: CMake | None = None
    wheels: Many[InnerPath] = ()
    """Globs, relative to package-dir, for the wheels that [cmake] or command makes; by default, any new wheel."""
    gcc: values.Gcc = DEFAULT_GCC
    """The compiler's major version."""
    glibc: values.Glibc = DEFAULT_GLIBC
    """The oldest glibc version that the wheel must run on."""
    cflags: Flags = ()
    """Added last to every C and C++ compiler command."""
    cxxflags: Flags = ()
    """Added last to every C++ compiler command."""
    nvccflags: Flags = ()
    """Added last to every nvcc command that compiles."""
    ldflags: Flags = ()
    """Added last to every compiler command that links."""
    patches: Many[values.Patch] = ()
    """Applied with -p1 at the top of the source. Each is a path in the source, or the text of a diff."""
    downloads: Annotated[tuple[Download, ...], BeforeValidator(values.as_list)] = ()
    download_hosts: Many[values.Host] = Field(default=(), exclude_if=lambda hosts: not hosts)
    """Each HOST or HOST:PORT that the build may download from, recorded in the lock. Only an admin's recipe may."""
    repair: Repair = Repair()
    test: WheelTest = WheelTest()
    accept: Many[values.FindingCode] = ()
    """Finding codes to accept, so that they neither warn nor fail the build."""
    auto_fix: StrictBool = True
    """Add the conda-forge packages that the project turns out to need, instead of only naming them."""
    needs: WorkerNeeds = WorkerNeeds()
    memory_per_job: _Size | None = None
    """The memory that one compiler process needs, as in "4GiB". The job count is lowered to fit."""
    image: values.ImageName | None = None
    """A Docker image to build in. Only an admin's recipe may name one."""
    network: StrictBool = False
    """Give the build network access. Only an admin's recipe may set this."""

    @field_validator("env")
    @classmethod
    def _reject_self_reference(cls, env: dict[str, str]) -> dict[str, str]:
        for name, value in env.items():
            if name in re.findall(r"\$\{?(\w+)", value):
                raise ValueError(f'no shell expands ${name} here; write before-build = "export {name}=..." instead')
        return env

    @model_validator(mode="after")
    def _one_way_to_build(self) -> Self:
        if self.command is not None and self.cmake is not None:
            raise ValueError("command and [cmake] are two ways to build; keep one")
        return self


class Gpu(Keys):
    """Keys for GPU builds, merged over the top-level keys."""

    cuda: values.CudaVersion | None = None
    """The CUDA toolkit's version. With a custom `image`, the version installed in it."""
    architectures: values.Architectures = ()
    """The GPUs to compile for, as in ["80", "90+PTX"]."""


class Override(Keys):
    """Keys for the builds that match `branch`, `python` and `platform`, merged over the top-level keys."""

    branch: Many[Text] = ()
    """Globs of branch or tag names."""
    python: Many[values.PythonSelector] = ()
    """Versions, or ranges such as "<3.8"."""
    platform: Many[values.Platform] = ()
    """linux_x86_64, linux_aarch64 or win_amd64."""
    gpu: Gpu = Gpu()

    @model_validator(mode="after")
    def _require_selector(self) -> Self:
        if not (self.branch or self.python or self.platform):
            raise ValueError("an override needs `branch`, `python` or `platform`, to say which builds it is for")
        return self


class Selection(Table):
    """Builds, chosen by the fields of a request. Each key is one value or a list."""

    python: Annotated[tuple[str, ...], values.one_or_many({"type": "string"})] | None = None
    """Python versions."""
    gpu: Annotated[tuple[bool, ...], values.one_or_many({"type": "boolean"})] | None = None
    """false for a CPU build, and true for a GPU build."""
    cuda: Annotated[tuple[str, ...], values.one_or_many({"type": ["string", "number"]})] | None = None
    """CUDA versions."""
    against: Annotated[tuple[str, ...], values.one_or_many({"type": "string"})] | None = None
    """Frameworks, as in "torch==2.11". Versions of one name are alternatives, and different names multiply."""
    platform: Annotated[tuple[str, ...], values.one_or_many({"type": "string"})] | None = None
    """linux_x86_64, linux_aarch64 or win_amd64."""

    @field_validator(*vars(ALL_OPEN), mode="before")
    @classmethod
    def _as_in_a_request(cls, value: object, info: ValidationInfo) -> object:
        with values.as_value_error():
            return None if value is None else parse_axis(str(info.field_name), value)

    @property
    def axes(self) -> Axes:
        return Axes(self.python, self.gpu, self.cuda, self.against, self.platform)


class Exclusion(Selection):
    """Builds to leave out: those that have one of the values of each key."""

    @model_validator(mode="after")
    def _require_values(self) -> Self:
        if not (named := self.axes.named) or not all(named.values()):
            raise ValueError('an entry needs a value for each of its keys, as in { python = "3.9", gpu = true }')
        return self


class Matrix(Selection):
    """The project's usual builds: every combination of these lists. A request replaces the lists that it names."""

    exclude: Annotated[tuple[Exclusion, ...], BeforeValidator(values.as_list)] = ()

    @field_validator("exclude", mode="before")
    @classmethod
    def _within_limit(cls, entries: object) -> object:
        if isinstance(entries, list) and len(entries) > MOST_EXCLUSIONS:
            raise ValueError(f"it may have at most {MOST_EXCLUSIONS} entries")
        return entries

    @model_validator(mode="after")
    def _cuda_needs_gpu(self) -> Self:
        with values.as_value_error():
            Axes.parse(**self.axes.named)
        return self

    @property
    def grid(self) -> UsualGrid:
        return UsualGrid(Axes.parse(**self.axes.named), tuple(entry.axes for entry in self.exclude))


class Recipe(Keys):
    """How Wheelyard builds and tests a project. Every key is optional."""

    inherit: StrictBool = False
    """In an admin's recipe: extend the source's own recipe instead of replacing it."""
    gpu: Gpu = Gpu()
    matrix: Matrix = Matrix()
    overrides: Annotated[tuple[Override, ...], BeforeValidator(values.as_list)] = ()

    @field_validator("overrides", mode="before")
    @classmethod
    def _within_limit(cls, overrides: object) -> object:
        if isinstance(overrides, list) and len(overrides) > MOST_OVERRIDES:
            raise ValueError(f"a recipe may have at most {MOST_OVERRIDES}")
        return overrides

    def tables(self) -> Iterator[Keys]:
        outer: list[Recipe | Override] = [self, *self.overrides]
        for table in outer:
            yield table
            yield table.gpu

    def with_download_hosts(self, hosts: Iterable[str]) -> Self:
        return self.model_copy(update={"download_hosts": (*self.download_hosts, *hosts)})

    def privileges(self) -> set[str]:
        """Return what needs an admin's permission in this recipe: images, the network, hosts, URLs and own wheels."""
        found = {f"image {table.image}" for table in self.tables() if table.image}
        found |= {"network" for table in self.tables() if table.network}
        found |= {f"host {host}" for table in self.tables() for host in table.download_hosts}
        found |= {f"wheels {name} {at}" for table in self.tables() for name, at in table.own_wheels.items()}
        return found | {url for table in self.tables() for download in table.downloads for url in download.url}


def json_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Recipe.model_json_schema()}
