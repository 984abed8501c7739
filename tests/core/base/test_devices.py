"""Device selection and precision. GPUs and other CPUs are simulated by patching what torch reports."""

import platform
import threading

import pytest
import torch
from torch import backends
from torch.torch_version import TorchVersion

import fslkit
from fslkit.base.devices import choose_device, choose_memory_format, list_cuda_devices, uses_bfloat16
from fslkit.base.float32 import use_exact_float32
from fslkit.executors.processes import assign_devices

CUDA_13_ARCHITECTURES = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120"
OPERATORS = (backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul, backends.mkldnn.matmul)


@pytest.fixture
def simulate_gpus(monkeypatch):
    def simulate_gpus(*capabilities, architectures=CUDA_13_ARCHITECTURES):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_arch_list", architectures.split)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda name: capabilities[torch.device(name).index])
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla V100")
        monkeypatch.setattr(backends.mps, "is_available", lambda: False)

    return simulate_gpus


def test_auto_skips_gpus_without_kernels(simulate_gpus):
    simulate_gpus((7, 0))
    assert choose_device() == torch.device("cpu")
    simulate_gpus((7, 0), (8, 9), (6, 1), (9, 0))
    assert choose_device() == choose_device("CUDA") == torch.device("cuda:1")
    assert list_cuda_devices() == ["cuda:1", "cuda:3"]
    assert assign_devices("auto", 3) == ["cuda:1", "cuda:3", "cuda:1"]


@pytest.mark.parametrize("name", ["cuda", "cuda:0"])
def test_naming_gpu_without_kernels_is_refused(simulate_gpus, name):
    simulate_gpus((7, 0))
    with pytest.raises(fslkit.FslError, match=r"Tesla V100.*capability 7\.0.*sm_75.*Install a torch build"):
        choose_device(name)


@pytest.mark.parametrize(
    ("architectures", "capability", "expected"),
    [
        ("sm_80", (8, 6), True),
        ("sm_86", (8, 0), False),
        ("sm_80 sm_90", (12, 0), False),
        ("sm_80 compute_90", (12, 0), True),
        ("compute_90", (8, 0), False),
        ("sm_90a", (9, 0), True),
        ("sm_100a", (10, 3), False),
        ("sm_100f", (10, 3), True),
        ("gfx90a gfx942", (9, 4), True),
    ],
)
def test_cuda_compatibility_rules(simulate_gpus, architectures, capability, expected):
    simulate_gpus(capability, architectures=architectures)
    assert bool(list_cuda_devices()) == expected


def test_cpu_only_build_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(backends.cuda, "is_built", lambda: False)
    with pytest.raises(fslkit.FslError, match="built without CUDA"):
        choose_device("cuda")


@pytest.mark.parametrize(
    ("device_name", "version", "expected"),
    [
        ("mps", "2.9.1", torch.contiguous_format),
        ("mps", "2.13.0", torch.contiguous_format),
        ("mps", "2.14.0", torch.channels_last),
        ("cuda", "2.9.1+cu128", torch.channels_last),
        ("cpu", "2.9.1", torch.channels_last),
    ],
)
def test_memory_format(monkeypatch, device_name, version, expected):
    monkeypatch.setattr(torch, "__version__", TorchVersion(version))
    assert choose_memory_format(torch.device(device_name)) == expected


@pytest.mark.parametrize("machine", ["arm64", "aarch64", "ppc64le"])
def test_auto_precision_is_float32_on_non_x86_cpus(monkeypatch, machine):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported")
    assert not uses_bfloat16("auto", torch.device("cpu"))


def read_flags():
    """Each precision flag, or None where torch refuses to read it."""
    flags = [operator.fp32_precision for operator in OPERATORS]
    for read_flag in (
        lambda: backends.cudnn.allow_tf32,
        lambda: backends.cuda.matmul.allow_tf32,
        torch.get_float32_matmul_precision,
    ):
        try:
            flags.append(read_flag())
        except RuntimeError:
            flags.append(None)
    return flags


EXACT_FLAGS = [*["ieee"] * len(OPERATORS), False, False, "highest"]
HOST_SETTINGS = {
    "default": lambda: None,
    "legacy_cudnn": lambda: setattr(backends.cudnn, "allow_tf32", False),
    "legacy_matmul": lambda: setattr(backends.cuda.matmul, "allow_tf32", True),
    "medium": lambda: torch.set_float32_matmul_precision("medium"),
    "generic": lambda: setattr(backends, "fp32_precision", "tf32"),
    "operator": lambda: setattr(backends.cuda.matmul, "fp32_precision", "tf32"),
    "mixed": lambda: setattr(backends.cudnn.conv, "fp32_precision", "ieee"),
}


@pytest.fixture
def _restore_default_flags():
    yield
    backends.fp32_precision = "none"
    backends.cudnn.allow_tf32 = True
    torch.set_float32_matmul_precision("highest")
    backends.cuda.matmul.fp32_precision = backends.mkldnn.matmul.fp32_precision = "none"


@pytest.mark.usefixtures("_restore_default_flags")
@pytest.mark.parametrize("setting", HOST_SETTINGS)
def test_exact_float32_restores_host_flags(setting):
    HOST_SETTINGS[setting]()
    host_flags = read_flags()
    with use_exact_float32():
        with use_exact_float32():
            assert read_flags() == EXACT_FLAGS
        assert read_flags() == EXACT_FLAGS
    assert read_flags() == host_flags


def test_exact_float32_lasts_until_last_thread_exits():
    host_flags, entered, released = read_flags(), threading.Event(), threading.Event()

    def hold_context():
        with use_exact_float32():
            entered.set()
            released.wait(10)

    thread = threading.Thread(target=hold_context)
    with use_exact_float32():
        thread.start()
        entered.wait(10)
    overlapping_flags = read_flags()
    released.set()
    thread.join()
    assert (overlapping_flags, read_flags()) == (EXACT_FLAGS, host_flags)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_convolution_matches_float64():
    generator = torch.Generator().manual_seed(0)
    images, weight = torch.randn(16, 64, 32, 32, generator=generator), torch.randn(64, 64, 3, 3, generator=generator)
    with use_exact_float32():
        actual = torch.conv2d(images.cuda(), weight.cuda()).cpu()
    assert (actual - torch.conv2d(images.double(), weight.double())).abs().max() < 2e-3  # TF32's error is ~3e-2
