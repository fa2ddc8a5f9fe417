"""User-defined encoders and auxiliary losses, and the IMPALA encoder."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import foray
from curiosity.data.specs import ActionSpec, EnvSpec
from curiosity.models.encoder_factory import make_encoder
from curiosity.models.weights import flatten_weights, load_flat_weights
from learner.cuda_graphs import CudaGraphCache
from learner.state import export_state

from harness import LocalRun, assert_arrays_equal, make_small_run, restore_learner
from runs import QUICK_SETTINGS, train_locally
from simulated_graphs import simulate_cuda_graphs

ENCODER, LOSS = "gated_encoder:GatedEncoder", "termination_loss:TerminationLoss"


class FaultyEncoder(foray.Encoder):
    def __init__(self, spec, fault=None):
        super().__init__(spec)
        self.fault, self.output_size = fault, None if fault == "size" else 4
        self.linear = nn.Linear(spec.vector + (fault == "input"), 5 if fault == "shape" else 4)
        self.norm = nn.BatchNorm1d(4) if fault == "batch_norm" else nn.Identity()
        self.offset = torch.randn(4) if fault == "unregistered" else 0
        self.register_buffer("counts", torch.zeros(1))

    def forward(self, observations):
        if self.fault == "resize":
            self.counts = torch.zeros(2)
        return self.norm(self.linear(observations["vector"])) + self.offset


class FaultyLoss(foray.AuxiliaryLoss):
    def __init__(self, agent, fault=None, name="extra_loss"):
        super().__init__(agent)
        self.fault, self.name = fault, name
        self.bias, self.unregistered = nn.Parameter(torch.ones(())), [nn.Parameter(torch.ones(()))]
        self.agent = agent if fault == "agent" else None

    def compute_targets(self, agent, batch, outputs):
        return {"doubled": 2 * batch.rewards[0 if self.fault == "target" else slice(None)]}, {}

    def compute_losses(self, inputs):
        assert torch.equal(inputs.targets["doubled"], 2 * inputs.minibatch.rewards)
        losses = {"shape": inputs.hidden, "unregistered": 2 * self.unregistered[0]}
        return {self.name: losses.get(self.fault, 2 * self.bias)}


def make_loss_settings(**kwargs):
    return {"tasks.losses": [{"name": f"{__name__}:FaultyLoss", "kwargs": kwargs}]}


@pytest.mark.parametrize(
    ("preset", "section", "prefix"),
    [
        ("ppo", "agent", "agent.encoder"),
        ("icm", "curiosity", "intrinsic_reward.space.encoder.network"),
        ("rnd", "curiosity", "intrinsic_reward.predictor.0"),
    ],
)
def test_a_user_encoder_is_trained_and_restored(preset, section, prefix):
    run = make_small_run(preset, **{section: {"encoder": ENCODER, "encoder_kwargs": {"width": 5}}})
    name = f"{prefix}.network.layers.2.weight"
    initial = export_state(run.learner)[name]
    run.update()
    state = export_state(run.learner)
    assert initial.shape == (10, 5)
    assert not np.array_equal(state[name], initial)
    assert_arrays_equal(export_state(restore_learner(run)), state)


def test_layer_norm_applies_to_a_user_encoder():
    encoder = make_encoder(ENCODER, EnvSpec(ActionSpec((2,)), vector=3), layer_norm=True)
    assert encoder({"vector": torch.randn(4, 3)}).mean(1).abs().max() < 1e-5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"agent.encoder": "torch.nn:Linear"}, "not a subclass of foray.Encoder"),
        ({"agent.encoder": "absent_module:Encoder"}, "No module named 'absent_module'"),
        ({"agent.encoder": ENCODER, "agent.encoder_kwargs": {"depth": 1}}, "'depth'"),
        ({"agent.encoder_kwargs": {"width": 1}}, "takes none"),
        ({"agent.encoder": "__main__:Encoder", "cluster.backend": "ray"}, "cannot import"),
        ({"tasks.losses": ENCODER}, "not a subclass of foray.AuxiliaryLoss"),
        ({"tasks.losses": [LOSS, LOSS]}, "repeats a class"),
        (make_loss_settings(fault="agent"), "keeps the agent's parameters"),
        *(
            (
                {
                    "agent.encoder": f"{__name__}:FaultyEncoder",
                    "agent.encoder_kwargs": {"fault": f},
                },
                message,
            )
            for f, message in [
                ("size", "set output_size"),
                ("shape", r"\[3, 5\].*\[3, 4\]"),
                ("input", "failed on observations"),
                ("batch_norm", "another output"),
                ("unregistered", "another output"),
            ]
        ),
    ],
)
def test_an_invalid_network_is_rejected_before_the_run_starts(tmp_path, settings, message):
    with pytest.raises(foray.InputError, match=message):
        train_locally(tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (make_loss_settings(fault="shape"), "must be one number"),
        (make_loss_settings(fault="target"), "target 'doubled'"),
        (make_loss_settings(fault="unregistered"), "unregistered parameter"),
        (make_loss_settings(name="entropy"), "named 'entropy'"),
        (make_loss_settings(name="advantage"), "named 'advantage'"),
        (
            {
                "agent": {
                    "encoder": f"{__name__}:FaultyEncoder",
                    "encoder_kwargs": {"fault": "resize"},
                }
            },
            "buffer 'counts'",
        ),
    ],
)
def test_an_invalid_result_is_rejected_in_the_first_update(settings, message):
    with pytest.raises(foray.InputError, match=message):
        LocalRun("ppo", **QUICK_SETTINGS | settings).update()


def test_a_user_loss_is_weighted_logged_trained_and_restored():
    settings = make_loss_settings()
    settings["tasks.losses"][0]["weight"] = 0.25
    run = LocalRun("ppo", **QUICK_SETTINGS | settings, learner={"max_gradient_norm": None})
    bias, gradients = run.learner.auxiliary_losses.components[0].bias, []
    bias.register_hook(lambda gradient: gradients.append(gradient.item()))
    assert run.update()["extra_loss"] == pytest.approx(2, abs=0.05)
    assert set(gradients) == {0.5}
    assert restore_learner(run).auxiliary_losses.components[0].bias == bias < 1


def test_a_component_keeps_a_name_that_the_learner_also_logs():
    metrics = LocalRun("ppo", **QUICK_SETTINGS | make_loss_settings(name="clip_fraction")).update()
    assert metrics["clip_fraction"] > 1.5
    assert 0 <= metrics["learner_clip_fraction"] <= 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "is_captured"),
    [
        ({"agent.encoder": ENCODER, "tasks.losses": LOSS, "learner.final_entropy_weight": 1}, True),
        ({"learner.final_learning_rate": 0}, True),
        ({"agent.encoder": f"{__name__}:FaultyEncoder"}, False),
        (make_loss_settings(), False),
    ],
)
def test_graphs_need_capturable_components_and_match_eager(monkeypatch, settings, is_captured):
    simulate_cuda_graphs(monkeypatch)
    settings = QUICK_SETTINGS | settings | {"steps": 512, "learner.precision": "float32"}
    eager_run, graph_run = (LocalRun("ppo", **settings) for _ in range(2))
    graph_run.learner.graphs = CudaGraphCache(torch.device("cpu"))
    for _ in range(3):
        trajectory = eager_run.collect_trajectory()
        assert graph_run.update(trajectory) == pytest.approx(eager_run.update(trajectory))
    assert bool(len(graph_run.learner.graphs)) == is_captured


def test_flat_weights_copy_every_dtype_exactly():
    values = {
        "count": torch.tensor(2**60 + 1),
        "mask": torch.tensor([True, False, True]),
        "precise": torch.tensor([1 + 2**-40], dtype=torch.float64),
        "coarse": torch.tensor([[1.5, -3], [2, 7]], dtype=torch.bfloat16).T,
    }
    source, target = nn.Linear(2, 2), nn.Linear(2, 2)
    for name, value in values.items():
        source.register_buffer(name, value)
        target.register_buffer(name, torch.zeros_like(value))
    load_flat_weights(target, flatten_weights(source).numpy())
    torch.testing.assert_close(target.state_dict(), source.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("side", [7, 36])
def test_impala_encoder_matches_a_reference(side):
    encoder = make_encoder("impala", EnvSpec(ActionSpec((2,)), image=(side, side, 3)))
    convolutions = [module for module in encoder.modules() if isinstance(module, nn.Conv2d)]
    assert [layer.out_channels for layer in convolutions] == [16] * 5 + [32] * 10
    hidden = images = torch.randn(2, 3, side, side)
    layers = iter(convolutions)
    for _ in range(3):
        hidden = functional.max_pool2d(next(layers)(hidden), 3, 2, 1)
        for _ in range(2):
            first, second = next(layers), next(layers)
            hidden = hidden + second(first(hidden.relu()).relu())
    expected = encoder.output[0](hidden.relu().permute(0, 2, 3, 1).flatten(1)).relu()
    assert expected.shape == (2, 256)
    torch.testing.assert_close(encoder({"image": images}), expected)


@pytest.mark.slow
def test_impala_encoder_trains_with_the_unreal_losses():
    run = make_small_run("unreal", agent={"encoder": "impala"})
    weight = run.learner.agent.encoder.convolutions[0].weight
    initial = weight.clone()
    assert "reward_prediction_loss" in run.update()
    assert not torch.equal(weight, initial)
