"""Selects the device, precision and memory format, and reports library versions."""

import ctypes
import platform
import re
from functools import cache

import torch

from fslkit.base.distributions import get_version
from fslkit.base.errors import FslError

DeferredValues = torch.Tensor | list[float]

_TORCH_INSTALL_URL = "https://pytorch.org/get-started/locally/"


def choose_device(name: str = "auto") -> torch.device:
    """`auto` is CUDA, else MPS, else the CPU. `auto` and `cuda` skip GPUs for which torch has no kernels."""
    requested = name.lower()
    if requested == "cpu":  # querying a GPU would initialise CUDA
        return torch.device("cpu")
    usable = [*list_cuda_devices(), *["mps"] * torch.backends.mps.is_available(), "cpu"]
    if requested == "auto" or (requested == "cuda" and usable[0].startswith("cuda")):
        return torch.device(usable[0])
    if requested in usable:
        return torch.device(requested)
    choices = f"auto, {', '.join(usable)}"
    if (device_name := {"cuda": "cuda:0"}.get(requested, requested)) in _list_visible_cuda_devices():
        major, minor = torch.cuda.get_device_capability(device_name)
        raise FslError(
            f"Device '{device_name}' ({torch.cuda.get_device_name(device_name)}) has compute capability "
            f"{major}.{minor}, but torch {torch.__version__} has kernels only for "
            f"{', '.join(torch.cuda.get_arch_list())}. Install a torch build for this GPU ({_TORCH_INSTALL_URL}), "
            f"or set --device to one of: {choices}."
        )
    message = f"There is no device '{name}' here. Choose from: {choices}."
    if requested.startswith("cuda") and not torch.backends.cuda.is_built():
        message += f" torch {torch.__version__} was built without CUDA: install a CUDA build ({_TORCH_INSTALL_URL})."
    raise FslError(message)


def list_cuda_devices() -> list[str]:
    """The names, such as `cuda:1`, of the GPUs for which the installed torch has kernels."""
    return [name for name in _list_visible_cuda_devices() if _has_kernels(torch.cuda.get_device_capability(name))]


def _list_visible_cuda_devices() -> list[str]:
    return [f"cuda:{index}" for index in range(torch.cuda.device_count() * torch.cuda.is_available())]


def _has_kernels(capability: tuple[int, int]) -> bool:
    """Apply CUDA's compatibility rules to torch's architecture list. A ROCm build lists none, and passes.

    `sm_XY` binaries and family-specific code (`f`) run on X.Y and later minor versions, `compute_XY` PTX on every
    later version, and architecture-specific code (`a`) only on X.Y.
    """
    targets = re.findall(r"(sm|compute)_(\d+)(\d)([af]?)", " ".join(torch.cuda.get_arch_list()))
    for kind, major, minor, suffix in targets:
        target = int(major), int(minor)
        is_portable = kind == "compute" and not suffix
        if capability == target or (
            capability > target and suffix != "a" and (is_portable or capability[0] == target[0])
        ):
            return True
    return not targets


def choose_memory_format(device: torch.device) -> torch.memory_format:
    """Channels-last, except on MPS before torch 2.14, where batch norm's backward pass is wrong in that format."""
    is_affected = device.type == "mps" and torch.__version__ < "2.14"
    return torch.contiguous_format if is_affected else torch.channels_last


def uses_bfloat16(precision: str, device: torch.device) -> bool:
    if precision != "auto":
        return precision == "bfloat16"
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return device.type == "cpu" and is_x86 and torch.cpu._is_avx512_bf16_supported()


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{device.type} ({platform.machine()}, {torch.get_num_threads()} threads)"


@cache
def get_library_versions() -> dict[str, str]:
    libraries = ("fslkit", "torch", "torchvision", "timm", "numpy", "pillow", "scikit-learn")
    return {"python": platform.python_version(), **{name: get_version(name) for name in libraries}}


def has_free_memory(device: torch.device, byte_count: int) -> bool:
    """Whether `device` is a GPU on which `byte_count` is under a quarter of the free memory."""
    return device.type == "cuda" and byte_count < torch.cuda.mem_get_info(device)[0] // 4


def keep_freed_memory() -> None:
    """Make glibc reuse large buffers instead of returning them to the OS, which can halve CPU training time.

    This changes the whole process, so importing fslkit never does it. The `fsl` command does, and a
    script of your own may. Without glibc it does nothing.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)


def defer_values(values: torch.Tensor) -> DeferredValues:
    """Retain `values` for a later step. GPU tensors stay on the device, to avoid a host synchronisation.

    CPU tensors become lists, since a small live tensor among a step's large buffers fragments glibc's heap.
    """
    return values.tolist() if values.is_cpu else values
