"""The compilers, C libraries and CUDA toolkits that a recipe can choose from."""

from dataclasses import dataclass

GCCS = ("8", "9", "10", "11", "12", "13", "14", "15")
DEFAULT_GCC = "13"
GLIBCS = ("2.17", "2.28")
DEFAULT_GLIBC = "2.28"
DEFAULT_CUDA = "12.9"
# What a bare major version means. Recipes rely on this, so it never changes.
USUAL_CUDAS = {"12": "12.9", "13": "13.0"}

# Turing to Blackwell. Code for 8.6 also runs on 8.9, and code for 10.0 on 10.3.
DEFAULT_ARCHITECTURES = ("75", "80", "86", "90", "100", "120")


@dataclass(frozen=True)
class Cuda:
    newest_gcc: int
    glibcs: tuple[str, ...]
    architectures: tuple[int, ...]


CUDAS = {
    "12.9": Cuda(14, GLIBCS, (50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90, 100, 101, 103, 120, 121)),
    "13.0": Cuda(15, ("2.28",), (75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121)),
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
