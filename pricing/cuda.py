"""Which GPUs and NVIDIA drivers go with a CUDA toolkit, and with each other."""

import re
from typing import Literal, NamedTuple

from pricing.errors import PricingError
from pricing.gpus import variants

Version = tuple[int, int]

# From CUDA 11 on, the first driver branch of a major version runs all its minor versions.
_LEAST_DRIVER: dict[Version, int] = {
    (10, 0): 410,
    (10, 1): 418,
    (10, 2): 440,
    **{(11, minor): 450 for minor in range(9)},
    **{(12, minor): 525 for minor in range(10)},
    **{(13, minor): 580 for minor in range(10)},
}


class _Support(NamedTuple):
    first_cuda: Version
    first_driver: int
    last_cuda_major: int | None = None
    last_driver: int | None = None


_BY_CAPABILITY = {
    (3, 0): _Support((6, 0), 0, 10, 470),
    (3, 7): _Support((6, 0), 0, 11, 470),
    (5, 2): _Support((6, 5), 0, 12, 580),
    (6, 0): _Support((8, 0), 367, 12, 580),
    (6, 1): _Support((8, 0), 367, 12, 580),
    (7, 0): _Support((9, 0), 384, 12, 580),
    (7, 5): _Support((10, 0), 410),
    (8, 0): _Support((11, 0), 450),
    (8, 6): _Support((11, 0), 460),
    (8, 9): _Support((11, 8), 525),
    (9, 0): _Support((11, 8), 520),
    (10, 0): _Support((12, 8), 570),
    (10, 3): _Support((12, 9), 580),
    (12, 0): _Support((12, 8), 570),
}
_TURING, _BLACKWELL = (7, 5), (10, 0)
# Boards that came out later than others of their compute capability.
_LATER_FIRST_DRIVER = {"T4G": 470, "A10G": 470, "L40S": 535, "H100-NVL": 535, "H200": 535}

# As NVIDIA writes it, or as the name of a PyTorch build does.
_CUDA = re.compile(r"(?:cuda[ -]?|v)?(\d{1,2})\.(\d{1,2})(?:\.\d{1,3})?|cu(\d\d)(\d)", re.ASCII)
_DRIVER = re.compile(r"[rR]?(\d{3})(?:[.-].*)?", re.ASCII)


def parse_cuda(text: str) -> Version:
    written = _CUDA.fullmatch(text.strip().lower())
    if not written:
        raise PricingError(f"A CUDA version is written like 12.8, not {text!r:.40}.")
    major, minor = (int(number) for number in written.groups() if number is not None)
    if (major, minor) not in _LEAST_DRIVER:
        raise PricingError(
            f"CUDA {major}.{minor} is not known. Choose from 10.0 to 10.2, 11.0 to 11.8, "
            "12.0 to 12.9, or 13.0 to 13.9."
        )
    return major, minor


def cuda_objection(cuda: str, gpu: str, driver_version: str | None) -> str | None:
    """Says why the toolkit does not run on this GPU and driver. An unknown driver passes."""
    version = parse_cuda(cuda)
    toolkit = f"CUDA {version[0]}.{version[1]}"
    if any(each.vendor != "NVIDIA" for each in variants(gpu)):
        return f"the {gpu} is an AMD GPU, which does not run CUDA"
    if (support := _support(gpu)) is None:
        return f"whether {toolkit} supports the {gpu} is not known"
    if version < support.first_cuda:
        major, minor = support.first_cuda
        return f"the {gpu} needs CUDA {major}.{minor} or later"
    if support.last_cuda_major and version[0] > support.last_cuda_major:
        return f"CUDA {support.last_cuda_major} was the last to support the {gpu}"
    least = _LEAST_DRIVER[version]
    if driver_version and _branch(driver_version) < least:
        return f"{toolkit} needs driver {least} or later, and the image has {driver_version}"
    return None


def driver_objection(gpu: str, driver_version: str | None) -> str | None:
    """Why the driver does not run this GPU. None if it does, or if either is not known."""
    if not driver_version:
        return None
    branch, support = _branch(driver_version), _support(gpu)
    if support is None:
        return None
    if branch < (least := _LATER_FIRST_DRIVER.get(gpu, support.first_driver)):
        return f"the {gpu} needs driver {least} or later, and the image has {driver_version}"
    if support.last_driver and branch > support.last_driver:
        return (
            f"driver {support.last_driver} was the last to support the {gpu}, "
            f"and the image has {driver_version}"
        )
    return None


def required_module(gpu: str) -> Literal["open", "proprietary"] | None:
    """Which of NVIDIA's two kernel modules alone drives the GPU. None if both do."""
    capability = next((each.compute_capability for each in variants(gpu)), None)
    if capability is None or _TURING <= capability < _BLACKWELL:
        return None
    return "proprietary" if capability < _TURING else "open"


def _support(gpu: str) -> _Support | None:
    capability = next((each.compute_capability for each in variants(gpu)), None)
    return _BY_CAPABILITY[capability] if capability else None


def _branch(driver_version: str) -> int:
    written = _DRIVER.fullmatch(driver_version.strip())
    if not written:
        raise PricingError(
            f"An NVIDIA driver's version is written like 580.65.06, not {driver_version!r:.40}."
        )
    return int(written[1])
