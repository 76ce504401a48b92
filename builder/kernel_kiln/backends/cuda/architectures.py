"""GPU architectures: which ones a section is compiled for."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from kernel_kiln.util import Version

# The names that Torch accepts in TORCH_CUDA_ARCH_LIST. It replaces them as text, in this order,
# so that "Ampere+Tegra" is not taken for "Ampere", and "Ampere+Tegra+PTX" works.
_NAMED = {
    "Kepler+Tesla": "3.7",
    "Kepler": "3.5+PTX",
    "Maxwell+Tegra": "5.3",
    "Maxwell": "5.0 5.2+PTX",
    "Pascal": "6.0 6.1+PTX",
    "Volta+Tegra": "7.2",
    "Volta": "7.0+PTX",
    "Turing": "7.5+PTX",
    "Ampere+Tegra": "8.7",
    "Ampere": "8.0 8.6+PTX",
    "Ada": "8.9+PTX",
    "Hopper": "9.0+PTX",
    "Blackwell+Tegra": "11.0",
    "Blackwell": "10.0 10.3 12.0 12.1+PTX",
    "Rubin": "10.7+PTX",
}
_NATIVE = "native"


class Arch(NamedTuple):
    capability: Version
    suffix: str = ""
    ptx: bool = False

    @classmethod
    def parse(cls, text: str) -> "Arch":
        match = re.fullmatch(r"([0-9]{1,2}\.[0-9])([af]?)(\+PTX)?", text)
        if not match:
            raise _not_an_architecture(text)
        return cls(Version.leading(match[1]), match[2], bool(match[3]))

    @classmethod
    def of_code(cls, code: str) -> "Arch":
        digits = code.rstrip("af")
        return cls(Version(*divmod(int(digits), 10)), code.removeprefix(digits))

    @property
    def code(self) -> str:
        """The part after `sm_` in nvcc's name for it."""
        return self.capability.digits + self.suffix

    def runs_natively_on(self, device: Version) -> bool:
        if self.suffix == "a":
            return self.capability == device
        return self.capability.major == device.major and self.capability <= device

    def runs_on(self, device: Version) -> bool:
        portable = self.ptx and not self.suffix
        return self.runs_natively_on(device) or (portable and self.capability <= device)

    def gencode_flags(self) -> list[str]:
        codes = ["sm", "compute"] if self.ptx else ["sm"]
        return [f"-gencode=arch=compute_{self.code},code={code}_{self.code}" for code in codes]

    def __str__(self) -> str:
        return f"{self.capability}{self.suffix}{'+PTX' if self.ptx else ''}"


# With no GPU to aim at, one architecture that the driver can translate for any later GPU.
NO_GPU_DEFAULT = Arch(Version(8, 0), ptx=True)


def parse_arch_list(text: str) -> tuple[Arch, ...]:
    """`native` gives none, since it leaves the choice to the local GPUs."""
    if is_native(text):
        return ()
    return merged(arch for word in re.findall(r"[^\s;,]+", text) for arch in _parse_word(word))


def is_native(arch_list: str) -> bool:
    return arch_list.strip() == _NATIVE


def _parse_word(word: str) -> list[Arch]:
    if word == _NATIVE:
        raise ValueError(f"{_NATIVE!r} cannot be part of a list; write it alone, or leave it out")
    expanded = word
    for name, entries in _NAMED.items():
        expanded = expanded.replace(name, entries)
    try:
        return [Arch.parse(entry) for entry in expanded.split()]
    except ValueError:
        raise _not_an_architecture(word) from None


def _not_an_architecture(text: str) -> ValueError:
    return ValueError(f'{text!r} is not an architecture; write a list such as "8.0 9.0a+PTX"')


def show(archs: Iterable[Arch]) -> str:
    return " ".join(map(str, archs))


def merged(archs: Iterable[Arch]) -> tuple[Arch, ...]:
    """Sort, and make one entry of `9.0` and `9.0+PTX`."""
    by_code = {arch.code: arch for arch in sorted(archs)}
    return tuple(by_code.values())


def release_default(toolkit: Version) -> tuple[Arch, ...]:
    """What a release compiles for a section that lists no capabilities."""
    if toolkit >= (13, 0):
        return parse_arch_list("7.5 8.0 8.6 8.7 8.9 9.0 10.0 11.0 12.0 12.1+PTX")
    if toolkit >= (12, 8):
        return parse_arch_list("7.0 7.2 7.5 8.0 8.6 8.7 8.9 9.0 10.0 10.1 12.0+PTX")
    return parse_arch_list("7.0 7.2 7.5 8.0 8.6 8.7 8.9 9.0+PTX")


def without_redundant(archs: Sequence[Arch]) -> tuple[Arch, ...]:
    """Drop a plain 9.0 beside 9.0a: no other GPU has that major number."""
    hopper = Version(9, 0)
    has_specific = any(arch[:2] == (hopper, "a") for arch in archs)
    return tuple(arch for arch in archs if not (has_specific and arch == Arch(hopper)))


def narrowed(declared: Sequence[Arch], targets: Iterable[Arch]) -> tuple[Arch, ...]:
    """For each target, the declared entry that suits it best. A target may find none."""
    chosen = []
    for target in targets:
        usable = [arch for arch in declared if arch.runs_on(target.capability)]
        if usable:
            best = max(usable, key=lambda arch: _fitness(arch, target))
            chosen.append(best._replace(ptx=best.ptx or target.ptx))
    return merged(chosen)


def nearest_compilable(device: Arch, codes: Collection[str]) -> Arch | None:
    """For a GPU that is newer than nvcc: one of its own family, or else PTX."""
    known = [Arch.of_code(code).capability for code in codes if code.isdigit()]
    best = max((version for version in known if version <= device.capability), default=None)
    return Arch(best, ptx=best.major != device.capability.major) if best else None


def _fitness(arch: Arch, target: Arch) -> tuple[bool, bool, Version, int]:
    asked_for = bool(target.suffix) and arch.code == target.code
    specificity = ("", "f", "a").index(arch.suffix)
    return asked_for, arch.runs_natively_on(target.capability), arch.capability, specificity
