"""Device selection, compute precision and host transfers."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pynvml
import torch

from curiosity.core.errors import InputError


@dataclass(frozen=True)
class DeviceContext:
    device: torch.device
    dtype: torch.dtype
    """The dtype of images and of autocast. Weights, heads and returns stay float32."""

    @classmethod
    def from_config(cls, name: str = "cpu", precision: str = "auto") -> DeviceContext:
        """Resolve `auto` values. Raises `InputError` if PyTorch cannot use the chosen GPU."""
        if name == "auto":
            name = "cuda" if has_gpu() else "cpu"
        if name == "cuda":
            check_cuda()
        if precision == "auto":
            precision = "bfloat16" if _has_native_bfloat16(name) else "float32"
        return cls(torch.device(name), getattr(torch, precision))

    def __str__(self) -> str:
        return f"{self.device.type}, {str(self.dtype).removeprefix('torch.')}"

    @property
    def is_cuda(self) -> bool:
        return self.device.type == "cuda"

    @property
    def use_cpu_kernels(self) -> bool:
        """Whether to use the implementations that suit a CPU, which may read tensor values."""
        return self.device.type == "cpu"

    @property
    def chunk_size(self) -> int:
        """Observations per no-grad forward pass, sized to fit a CPU's cache or saturate a GPU."""
        return 256 if self.use_cpu_kernels else 8192

    def get_gpu_utilization(self) -> float:
        """Return a percentage: 0 on a CPU, and where the driver reports none, as under MIG."""
        with suppress(Exception):
            return torch.cuda.utilization(self.device) if self.is_cuda else 0
        return 0

    def autocast(self, *, cache_weights: bool = False) -> torch.autocast:
        """Return an autocast context for `dtype`.

        Only actors set `cache_weights`: cached casts have no gradient and miss later updates.
        """
        enabled = self.dtype == torch.bfloat16
        return torch.autocast(self.device.type, torch.bfloat16, enabled, cache_weights)

    def allocate_host_tensor(self, shape: tuple[int, ...], dtype: np.dtype) -> torch.Tensor:
        """Return uninitialized host memory, pinned if the device is a GPU."""
        torch_dtype = torch.from_numpy(np.empty(0, dtype)).dtype
        return torch.empty(shape, dtype=torch_dtype, device="cpu", pin_memory=self.is_cuda)

    def to_host(self, tensor: torch.Tensor) -> np.ndarray:
        """Copy an already computed `tensor`, from any thread, without waiting for other kernels."""
        if not self.is_cuda:
            return tensor.numpy()
        with torch.cuda.stream(self._copy_stream):
            return tensor.cpu().numpy()

    @cached_property
    def _copy_stream(self) -> torch.cuda.Stream:
        # Streams come from a pool for each priority, so this is never the one under graph capture.
        return torch.cuda.Stream(self.device, priority=-1)


def has_gpu() -> bool:
    """Return whether this process sees an NVIDIA GPU, whether or not PyTorch can use it."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    if torch.cuda.is_available():
        return True
    try:
        pynvml.nvmlInit()
        return pynvml.nvmlDeviceGetCount() > 0
    except pynvml.NVMLError as error:
        return error.value == pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH


def check_cuda() -> None:
    """Run a probe kernel: `torch.cuda.is_available()` is true for unsupported architectures too."""
    try:
        _run_probe_kernel()
    except (RuntimeError, AssertionError) as error:
        build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "the CPU only"
        raise InputError(
            f"PyTorch {torch.__version__}, built for {build}, cannot use a GPU on this machine: "
            f"{str(error).strip().partition('\n')[0]}\n"
            "Install a PyTorch build and an NVIDIA driver that support the GPU, "
            "or set learner.device to cpu."
        ) from error


def _run_probe_kernel() -> None:
    """Run an elementwise kernel, a convolution and a matmul, which use three libraries."""
    image = torch.ones(1, 1, 2, 2, device="cuda")
    torch.conv2d(image @ image, image).item()


def _has_native_bfloat16(name: str) -> bool:
    """Exclude emulated bfloat16, which is slower than float32."""
    if name == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
