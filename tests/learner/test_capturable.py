"""Without a GPU: the learner's two functions meet every condition of CUDA graph capture.

A graph replays fixed kernels, with fixed Python arguments, on fixed addresses. So two calls that
share a graph must have equal traces, and no call may move data between host and device.
"""

from collections import defaultdict
from contextlib import ExitStack

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from curiosity.core.device import DeviceContext
from foray.config.loader import PRESETS

from harness import make_noise_run, make_small_run

HOST_TRANSFERS = {"item", "tolist", "numpy", "cpu", "tensor", "__bool__", "__int__", "__float__"}
HOST_TRANSFERS |= {"__index__", "__array__"}
DATA_DEPENDENT_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class HostTransferGuard(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        assert function.__name__ not in HOST_TRANSFERS, f"{function.__name__} uses the host"
        return function(*args, **kwargs or {})


class OperationRecorder(TorchDispatchMode):
    """Records each operation's arguments. A tensor from outside the call includes its address."""

    def __init__(self, inputs):
        super().__init__()
        self.trace, self.external_storages = [], []
        # Kept alive, so that no address is reused.
        self._temporaries = {t.untyped_storage().data_ptr(): t.untyped_storage() for t in inputs}

    def describe_argument(self, value):
        if not torch.is_tensor(value):
            return value
        storage = value.untyped_storage()
        if is_external := storage.data_ptr() not in self._temporaries:
            self.external_storages.append(storage)
        return value.shape, value.stride(), value.dtype, is_external and value.data_ptr()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        leaves = tree_leaves((args, kwargs))
        if function in (torch.ops.aten.index.Tensor, torch.ops.aten.index_put_.default):
            assert all(i is None or i.dtype != torch.bool for i in args[1]), "a mask is an index"
        else:
            assert not DATA_DEPENDENT_TAGS & set(function.tags), f"{function} reads a value"
        self.trace.append((function, [self.describe_argument(value) for value in leaves]))
        result = function(*args, **kwargs or {})
        arguments = {v.untyped_storage().data_ptr() for v in leaves if torch.is_tensor(v)}
        for storage in (v.untyped_storage() for v in tree_leaves(result) if torch.is_tensor(v)):
            if storage.data_ptr() not in arguments:
                self._temporaries[storage.data_ptr()] = storage
        return result


class RecordingGraphCache:
    """A fake `CudaGraphCache`. As in the real one, the first call of each key is not captured."""

    def __init__(self):
        self.recorders, self.episode_ends = defaultdict(list), defaultdict(set)

    def list_compared_methods(self):
        """Return the methods that one graph would have run on different episode ends."""
        return {key[0][0] for key, patterns in self.episode_ends.items() if len(patterns) > 1}

    def run(self, key, function, *inputs):
        key = key, tuple(tensor.shape for tensor in inputs)
        with ExitStack() as stack:
            if key in self.recorders:
                inputs = [tensor.clone() for tensor in inputs]
                stack.enter_context(HostTransferGuard())
                self.recorders[key].append(stack.enter_context(OperationRecorder(inputs)))
                self.episode_ends[key].add(self.dones.tobytes())
            self.recorders.setdefault(key, [])
            return function(*inputs)


def assert_capturable(run):
    graphs = run.learner.graphs = RecordingGraphCache()
    while graphs.list_compared_methods() != {"compute_targets", "train_minibatch"}:
        assert run.learner.updates < 6
        trajectory = run.collect_trajectory()
        graphs.dones = trajectory.dones
        # A tensor that is created without `device=` would be on the host. Here it fails.
        with torch.device("meta"):
            run.update(trajectory)
    for key, recorders in graphs.recorders.items():
        for recorder in recorders[1:]:
            for operation, expected in zip(recorder.trace, recorders[0].trace, strict=True):
                assert operation == expected, key


@pytest.fixture(autouse=True)
def use_gpu_kernels(monkeypatch):
    monkeypatch.setattr(DeviceContext, "use_cpu_kernels", False)


@pytest.mark.slow
@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_is_capturable(preset):
    assert_capturable(make_small_run(preset))


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"curiosity.features": "vae"},
        {"curiosity.features": "pixels"},
        {"curiosity.ensemble": [{"weights": [1]}, {"weights": [0, 1]}]},
        {"envs": 5, "emulator.kwargs": {"ending": 0.1}},
        {"tasks": {"prediction": 1, "surprise": 1, "predict": "features", "surprise_steps": 3}},
        {"preset": "surprise", "tasks.explorers": 0.5},
        {
            "env": "test_envs:Reach-v0",
            "emulator.max_episode_steps": 7,
            "curiosity.features": "inverse",
        },
        {"curiosity.reward": "episodic_counts:EpisodicCounts"},
    ],
    ids=lambda settings: str(settings)[:50],
)
def test_other_settings_are_capturable(settings):
    assert_capturable(make_small_run(**settings))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("item", "item uses the host"),
        ("mask", "a mask is an index"),
        ("counter", "compute_targets"),
        ("rebind", "compute_targets"),
    ],
)
def test_check_detects_a_reward_that_is_not_capturable(fault, message):
    run = make_noise_run(
        curiosity={"reward": "test_rewards:FalselyCapturable", "kwargs": {"fault": fault}}
    )
    with pytest.raises(AssertionError, match=message):
        assert_capturable(run)


def test_reward_runs_eagerly_unless_it_declares_itself_capturable():
    run = make_noise_run(curiosity={"reward": "test_rewards:Retaining"})
    graphs = run.learner.graphs = RecordingGraphCache()
    graphs.dones = (trajectory := run.collect_trajectory()).dones
    run.update(trajectory)
    # The second epoch trains only the policy, so it has no reward indices and is still captured.
    assert {(key[0], len(shapes)) for key, shapes in graphs.recorders} == {("train_minibatch", 1)}
