"""Selecting the learner's device."""

import pynvml
import pytest
import torch

from curiosity.core import device
from curiosity.core.device import DeviceContext
from foray.cli.commands import run

from runs import QUICK_SETTINGS, format_flags


@pytest.fixture(params=["unsupported architecture", "no CUDA in PyTorch", "driver mismatch"])
def unusable_gpu(request, monkeypatch):
    def fail_probe():
        raise RuntimeError("CUDA error: no kernel image is available\nCUDA kernel errors might")

    def initialize_nvml():
        if request.param == "driver mismatch":
            raise pynvml.NVMLError(pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: request.param.startswith("unsupported"))
    monkeypatch.setattr(pynvml, "nvmlInit", initialize_nvml)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCount", lambda: 1)
    monkeypatch.setattr(device, "_run_probe_kernel", fail_probe)


@pytest.mark.slow
@pytest.mark.usefixtures("unusable_gpu")
def test_unusable_gpu_raises_instead_of_falling_back_to_the_cpu(tmp_path, capsys):
    argv = ["train", "ppo", *format_flags(QUICK_SETTINGS), "--steps=1", "--cluster.backend=local"]
    assert run([*argv, f"--out={tmp_path}"]) == 2
    message = capsys.readouterr().err
    assert "cannot use a GPU on this machine: CUDA error: no kernel image" in message
    assert "learner.device to cpu" in message
    assert run(["doctor"]) == 1
    assert "BROKEN  GPU" in capsys.readouterr().out


@pytest.mark.usefixtures("unusable_gpu")
def test_hidden_gpu_is_not_probed(monkeypatch):
    assert not DeviceContext.from_config("cpu").is_cuda
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert not DeviceContext.from_config("auto").is_cuda
