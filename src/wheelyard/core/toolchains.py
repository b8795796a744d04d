"""The compilers, C libraries and CUDA toolkits that a recipe can choose from."""

from dataclasses import dataclass

GCCS = ("8", "9", "10", "11", "12", "13", "14", "15")
DEFAULT_GCC = "13"
GLIBCS = ("2.17", "2.28")
DEFAULT_GLIBC = "2.28"
DEFAULT_CUDA = "12.9"
# What a bare major version means. Recipes rely on this, so it never changes.
USUAL_CUDAS = {"12": "12.9", "13": "13.0"}

# Turing to Blackwell, as far as the toolkit goes. Code for 8.6 also runs on 8.9, and code for 10.0 on 10.3.
DEFAULT_ARCHITECTURES = ("75", "80", "86", "90", "100", "120")


@dataclass(frozen=True)
class Cuda:
    newest_gcc: int
    glibcs: tuple[str, ...]
    # As `nvcc --help` lists them.
    architectures: tuple[str, ...]
    # Whether its nvcc has --frandom-seed.
    takes_seed: bool = False

    @property
    def default_gcc(self) -> str:
        return str(min(int(DEFAULT_GCC), self.newest_gcc))

    @property
    def default_architectures(self) -> tuple[str, ...]:
        return tuple(name for name in DEFAULT_ARCHITECTURES if name in self.architectures)


_MAXWELL_TO_VOLTA = ("50", "52", "53", "60", "61", "62", "70", "72")
_OF_12_0 = (*_MAXWELL_TO_VOLTA, "75", "80", "86", "87", "89", "90", "90a")
_OF_12_8 = (*_OF_12_0, "100", "100a", "101", "101a", "120", "120a")


def _with_suffixes(*numbers: int) -> tuple[str, ...]:
    return tuple(f"{number}{suffix}" for number in numbers for suffix in ("", "a", "f"))


_OF_12_9 = (*_OF_12_0, *_with_suffixes(100, 101, 103, 120, 121))
_OF_13_0 = ("75", "80", "86", "87", "88", "89", "90", "90a", *_with_suffixes(100, 103, 110, 120, 121))

CUDAS = {
    **dict.fromkeys(("12.0", "12.1", "12.2"), Cuda(12, GLIBCS, _OF_12_0)),
    **dict.fromkeys(("12.4", "12.6"), Cuda(13, GLIBCS, _OF_12_0)),
    "12.8": Cuda(14, GLIBCS, _OF_12_8),
    "12.9": Cuda(14, GLIBCS, _OF_12_9, takes_seed=True),
    **dict.fromkeys(("13.0", "13.1", "13.2"), Cuda(15, ("2.28",), _OF_13_0, takes_seed=True)),
}


@dataclass(frozen=True, order=True)
class CudaArchitecture:
    """As a recipe writes it: `90`, `90a`, or `90+PTX` for code that newer GPUs can compile too."""

    number: int
    suffix: str = ""
    ptx: bool = False

    @classmethod
    def parse(cls, text: str) -> "CudaArchitecture":
        name = text.removesuffix("+PTX")
        digits = name.rstrip("af")
        return cls(int(digits), name.removeprefix(digits), name != text)

    @property
    def name(self) -> str:
        return f"{self.number}{self.suffix}"

    @property
    def dotted(self) -> str:
        return f"{self.number // 10}.{self.number % 10}{self.suffix}"
