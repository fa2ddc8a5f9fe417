"""Check and time the GPU path, and print one table. The exit status is 1 if a check fails.

python benchmarks/gpu_suite.py

`--quick` is a smoke test: it runs every section at a minimal size and without Ray, on a CPU if
there is no GPU. Its throughputs are not meaningful.
"""

import argparse
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import pynvml
import torch
from agreement import measure_agreement
from bare_env import ENVS_PER_CORE, measure_env_throughput
from learner_alone import measure_learner
from measure import measure_training

import foray
from cluster.training.threads import count_usable_cores
from curiosity.core.device import DeviceContext
from foray.config.loader import PRESETS

ROOT = Path(__file__).resolve().parents[1]
WORKSTATION_CONFIG = ROOT / "examples" / "gpu-workstation.yaml"
LARGE_CLUSTER_CONFIG = ROOT / "examples" / "large-cluster.yaml"
# Short episodes, so that updates differ in their episode ends.
AGREEMENT_SETTINGS = {
    "envs": 4,
    "rollout.group_size": 4,
    "rollout.unroll": 12,
    "emulator.max_episode_steps": 7,
    "learner.minibatches": 2,
}
QUICK_MODEL_SETTINGS = {
    "env": "foray/RandomGoalMaze-v0",  # Unlike Atari, it loads no ROM for each instance.
    "emulator.image_size": 36,
    "emulator.frame_stack": 1,
    "learner.passes": 1,
}
QUICK_SETTINGS = QUICK_MODEL_SETTINGS | {
    "envs": 2,
    "rollout.group_size": 1,
    "rollout.groups_per_update": 2,
    "rollout.order": "ordered",
    "rollout.lag": 1,
    "rollout.unroll": 8,
    "emulator.warmup_steps": 64,
    "learner.minibatches": 2,
}


@dataclass(frozen=True)
class Row:
    name: str
    result: str
    has_failed: bool = False


class GpuSampler(threading.Thread):
    """Samples the first GPU's utilization and memory while its context is open."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.samples: list[tuple[float, int, int]] = []
        self._stopped = threading.Event()

    def __enter__(self) -> GpuSampler:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self.join()

    def run(self) -> None:
        if not torch.cuda.is_available():
            return
        pynvml.nvmlInit()
        gpu, start_time = pynvml.nvmlDeviceGetHandleByIndex(0), time.monotonic()
        idle_bytes = pynvml.nvmlDeviceGetMemoryInfo(gpu).used
        while not self._stopped.wait(0.2):
            utilization = pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu
            used_bytes = pynvml.nvmlDeviceGetMemoryInfo(gpu).used - idle_bytes
            self.samples.append((time.monotonic() - start_time, utilization, used_bytes))

    def format_usage(self, start: float, stop: float) -> str:
        """Return the mean utilization from `start` to `stop` seconds, and the peak memory."""
        utilizations = [value for seconds, value, _ in self.samples if start <= seconds <= stop]
        if not utilizations:
            return ""
        peak_bytes = max(used_bytes for *_, used_bytes in self.samples)
        return f", GPU {fmean(utilizations):.0f}% busy, {peak_bytes / 1e9:.1f} GB"


class Suite:
    def __init__(self, *, is_quick: bool) -> None:
        self._is_quick = is_quick
        self._presets = ["multistep", "surprise"] if is_quick else list(PRESETS)
        self._settings = QUICK_SETTINGS if is_quick else {}
        self._learner_seconds, self._system_seconds = (0, 0) if is_quick else (2, 10)

    def run_tests(self) -> Iterator[Row]:
        command = [sys.executable, "-m", "pytest", "-q", "tests/learner/test_cuda.py"]
        command += ["-k", "probe" if self._is_quick else "not simulated"]
        result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        if result.returncode:
            print(result.stdout, result.stderr, file=sys.stderr)
        yield Row("CUDA tests", result.stdout.strip().rpartition("\n")[2], bool(result.returncode))

    def run_agreement(self) -> Iterator[Row]:
        device_name = "cuda" if torch.cuda.is_available() else "cpu"
        settings = AGREEMENT_SETTINGS | (QUICK_MODEL_SETTINGS if self._is_quick else {})
        for preset in self._presets:
            config = foray.make_config(preset, **settings)
            agreement = measure_agreement(config, device_name, 2 if self._is_quick else 5)
            text = (
                "graphs against eager {graphs:.0e}; against the float32 CPU path, "
                "float32 {float32:.0e} and bfloat16 {bfloat16:.0e}"
            ).format(**agreement.errors)
            yield Row(f"Relative error: {preset}", text, not agreement.is_within_tolerance)

    def run_learner(self) -> Iterator[Row]:
        cases = {preset: (preset, None, {}) for preset in self._presets}
        cases["multistep, eager"] = None, None, {"learner.cuda_graphs": False}
        cases |= {
            file.name: (None, file, {}) for file in (WORKSTATION_CONFIG, LARGE_CLUSTER_CONFIG)
        }
        for name, (preset, file, settings) in cases.items():
            config = foray.make_config(preset, file, **settings | self._settings)
            result = measure_learner(config, self._learner_seconds)
            memory = f", {result.gpu_gigabytes:.1f} GB" if result.gpu_gigabytes else ""
            yield Row(f"Learner alone: {name}", f"{result.steps_per_second:,.0f} steps/s{memory}")

    def run_system(self) -> Iterator[Row]:
        envs_per_core = 1 if self._is_quick else ENVS_PER_CORE
        bare_throughput = measure_env_throughput(
            "BreakoutNoFrameskip-v4", self._system_seconds / 2, envs_per_core
        )
        yield Row("Bare environment", f"{bare_throughput:,.0f} steps/s")
        for file in [WORKSTATION_CONFIG] if self._is_quick else [None, WORKSTATION_CONFIG]:
            throughput, usage = self._measure_foray("multistep", file, {})
            name = f"End to end: {file.name if file else 'default batch'}"
            fraction = throughput / bare_throughput
            yield Row(name, f"{throughput:,.0f} steps/s, {fraction:.0%} of bare{usage}")

    def run_peer(self) -> Iterator[Row]:
        """Compare both PPOs with the same Nature CNN, batch, epochs and environment."""
        sb3_batch = {"rollout.unroll": 128, "rollout.group_size": 2}
        for file, batch in [(WORKSTATION_CONFIG, {})] + (
            [] if self._is_quick else [(None, sb3_batch)]
        ):
            settings = {"agent.encoder": "nature"} | batch
            config = foray.make_config("ppo", file, **settings | self._settings)
            options = {
                "cores": count_usable_cores(),
                "seconds": self._system_seconds,
                "envs": config.envs,
                "unroll": config.rollout.unroll,
                "minibatches": config.learner.minibatches,
            }
            command = [sys.executable, ROOT / "benchmarks" / "peers" / "sb3.py"]
            command += [f"--{name}={value}" for name, value in options.items()]
            peer_throughput = float(subprocess.check_output(command, text=True).split()[-1])
            shape = f"{config.envs}×{config.rollout.unroll}"
            yield Row(f"Stable-Baselines3 PPO, {shape}", f"{peer_throughput:,.0f} steps/s")
            throughput, usage = self._measure_foray("ppo", file, settings)
            ratio = f"{throughput / peer_throughput:.1f}× Stable-Baselines3"
            yield Row(f"Foray PPO, {shape}", f"{throughput:,.0f} steps/s, {ratio}{usage}")

    def _measure_foray(self, preset: str, file: Path | None, settings: dict) -> tuple[float, str]:
        settings = settings | self._settings | {"cluster.dashboard": False, "steps": 10**12}
        if self._is_quick:
            settings["cluster.backend"] = "local"
        argv = [preset, *(["--config", file] if file else [])]
        argv += [f"--{name}={value}" for name, value in settings.items()]
        with GpuSampler() as sampler:
            run = measure_training(argv, self._system_seconds)
        start = run.startup_seconds
        return run.steps_per_second, sampler.format_usage(start, start + self._system_seconds)


def main(argv: list[str] | None = None) -> int:
    sections = ["tests", "agreement", "learner", "system", "peer"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    options, start_time = parser.parse_args(argv), time.monotonic()
    device_context = DeviceContext.from_config("auto" if options.quick else "cuda")
    name = torch.cuda.get_device_name() if device_context.is_cuda else "No GPU"
    print(f"| {name}, {count_usable_cores()} cores, PyTorch {torch.__version__} | Result |")
    print("|---|---|")
    suite, has_failed = Suite(is_quick=options.quick), False
    for section in options.only:
        for row in getattr(suite, f"run_{section}")():
            print(f"| {row.name} | {'FAILED: ' * row.has_failed}{row.result} |", flush=True)
            has_failed |= row.has_failed
    print(f"| Duration of the suite | {time.monotonic() - start_time:.0f} s |")
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
