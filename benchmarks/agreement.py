"""Compare a device's updates with a reference's, on the same rollouts and random numbers."""

from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from cluster.config import RunConfig
from cluster.training.builder import make_learner, make_worker
from cluster.training.run_spec import make_run_spec
from curiosity.core.device import DeviceContext
from learner.state import export_state, restore_state

TOLERANCES = {"graphs": 1e-3, "float32": 2e-2, "bfloat16": 0.25}


@dataclass(frozen=True)
class Agreement:
    errors: dict[str, float]
    """The largest relative difference in any metric: of `graphs` from eager execution, over
    several updates, and of `float32` and `bfloat16` from the float32 CPU path, over one."""

    @property
    def is_within_tolerance(self) -> bool:
        return all(self.errors[name] <= tolerance for name, tolerance in TOLERANCES.items())


class HostRandomMode(TorchFunctionMode):
    """Draws the learner's random numbers from the CPU generator, so that all devices agree."""

    def __torch_function__(
        self, func: Callable, types: tuple, args: tuple = (), kwargs: dict | None = None
    ) -> object:
        kwargs = kwargs or {}
        if func is torch.rand:
            return func(*args, **kwargs | {"device": "cpu"}).to(kwargs["device"])
        if func is torch.Tensor.exponential_:
            return args[0].copy_(func(torch.empty(args[0].shape)))
        return func(*args, **kwargs)


def compute_max_error(actual: list[dict], expected: list[dict]) -> float:
    """Return the largest relative error. Metrics near 0, like the policy loss, divide by 0.1."""
    errors = [
        abs(metrics[name] - value) / max(abs(value), 0.1)
        for metrics, expected_metrics in zip(actual, expected, strict=True)
        for name, value in expected_metrics.items()
    ]
    return float(np.max(errors))


def measure_agreement(config: RunConfig, device_name: str, update_count: int = 5) -> Agreement:
    """Run the same updates in each mode, and compare metrics. `config` must have one group."""
    run_spec, env_ids = make_run_spec(config), np.arange(config.envs)
    with closing(make_worker(run_spec, 1)) as worker:
        warmup = worker.collect_rollout(0, 0, None, None).trajectory
        messages = [worker.collect_rollout(0, 1, None, None) for _ in range(update_count)]
    reference_context = DeviceContext.from_config("cpu", "float32")
    initial_learner = make_learner(config, run_spec.env_spec, reference_context)
    initial_learner.calibrate([warmup], [env_ids])

    def run_updates(
        device: str, precision: str, *, use_graphs: bool = False, use_host_rng: bool = False
    ) -> list[dict]:
        """Return each update's metrics. With `use_host_rng`, run only the first update."""
        run_config = replace(config, learner=replace(config.learner, cuda_graphs=use_graphs))
        learner = make_learner(
            run_config, run_spec.env_spec, DeviceContext.from_config(device, precision)
        )
        restore_state(learner, export_state(initial_learner))
        with (
            HostRandomMode() if use_host_rng else nullcontext(),
            torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False),
        ):
            selected = messages[:1] if use_host_rng else messages
            return [learner.update([message.trajectory], env_ids) for message in selected]

    reference = run_updates("cpu", "float32", use_host_rng=True)
    errors = {
        "graphs": compute_max_error(
            run_updates(device_name, "auto", use_graphs=True), run_updates(device_name, "auto")
        )
    }
    for precision in ("float32", "bfloat16"):
        actual = run_updates(device_name, precision, use_host_rng=True)
        errors[precision] = compute_max_error(actual, reference)
    return Agreement(errors)
