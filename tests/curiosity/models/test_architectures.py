"""The networks' layers. Saved weights depend on each activation and padding."""

import math
import re

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from curiosity.config import AgentConfig, CuriosityConfig
from curiosity.data.specs import ActionSpec, EnvSpec
from curiosity.models.actor_critic import ActorCritic
from curiosity.models.decoders import ImageDecoder
from curiosity.models.encoder_factory import make_encoder
from curiosity.models.forward_models import MLPForwardModel, UNetForwardModel

ACTIONS = ActionSpec(choices=(3,))
IMAGE_SPEC, VECTOR_SPEC = EnvSpec(ACTIONS, (44, 44, 1), stack=2), EnvSpec(ACTIONS, vector=5)


def describe_layers(network):
    """Name each layer, with its output size and a convolution's kernel size, stride and padding."""
    descriptions = []
    for layer in (module for module in network.modules() if not list(module.children())):
        name = re.sub("Folded|2d|Sequential|Identity", "", type(layer).__name__)
        if hasattr(layer, "stride"):
            name += (
                f"{layer.out_channels}/{layer.kernel_size[0]}/{layer.stride[0]}/{layer.padding[0]}"
            )
        descriptions.append(f"{name}{getattr(layer, 'out_features', '')}")
    return " ".join(filter(None, descriptions))


NATURE = "Conv32/8/4/0 ReLU Conv64/4/2/0 ReLU Conv64/3/1/0 ReLU Linear512 ReLU"


@pytest.mark.parametrize(
    ("name", "spec", "options", "expected_layers", "output_size"),
    [
        ("small", IMAGE_SPEC, {}, "Conv16/8/4/0 ReLU Conv32/4/2/0 ReLU Linear256 ReLU", 256),
        ("nature", IMAGE_SPEC, {}, NATURE, 512),
        ("burda", IMAGE_SPEC, {}, NATURE.replace("ReLU", "LeakyReLU"), 512),
        ("icm", IMAGE_SPEC, {}, " ".join(["Conv32/3/2/1 ELU"] * 4), 288),
        ("icm", VECTOR_SPEC, {"final_activation": False}, "Linear128 ELU Linear128", 128),
        (
            "small",
            VECTOR_SPEC,
            {"layer_norm": True},
            "Linear128 ReLU Linear128 LayerNorm ReLU",
            128,
        ),
        (
            "icm",
            EnvSpec(ACTIONS, (44, 44, 1), 2, 5),
            {},
            "Conv32/3/2/1 ELU " * 4 + "Linear128 ELU",
            416,
        ),
    ],
)
def test_encoder_layers(name, spec, options, expected_layers, output_size):
    encoder = make_encoder(name, spec, **options)
    assert describe_layers(encoder) == expected_layers
    outputs = encoder({"image": torch.zeros(3, 2, 44, 44), "vector": torch.zeros(3, 5)})
    assert outputs.shape == (3, encoder.output_size) == (3, output_size)


@pytest.mark.parametrize(("batch_norm", "activation"), [(True, "BatchNorm ReLU"), (False, "ReLU")])
def test_decoder_layers(batch_norm, activation):
    decoder = ImageDecoder(5, 3, 50, 4, batch_norm=batch_norm)
    layers = (
        "Linear200",
        "ConvTranspose4/3/1/1",
        "ConvTranspose4/5/3/1",
        "Conv48/1/1/0 PixelShuffle",
    )
    assert describe_layers(decoder) == f" {activation} ".join(layers)
    assert decoder(torch.zeros(2, 5)).shape == (2, 3, 50, 50)


def test_actor_critic_layers_and_initial_weights():
    config = AgentConfig(hidden=(7,), layer_norm=True, lstm=64, policy_gain=0.3)
    agent = ActorCritic(VECTOR_SPEC, config, CuriosityConfig(), has_surprise_head=True)
    assert describe_layers(agent.encoder).endswith("LayerNorm ReLU")
    assert describe_layers(agent.trunk) == "Linear7 ReLU"
    gains = {
        agent.trunk[0]: math.sqrt(2),
        agent.policy: 0.3,
        agent.value: 1,
        agent.surprise_q: 0.01,
    }
    for layer, gain in gains.items():
        assert torch.linalg.svdvals(layer.weight.detach()).numpy() == pytest.approx(gain, 1e-4)
        assert not layer.bias.any()
    # Only the forget gate's bias starts near 1.
    assert torch.equal(agent.core.lstm.bias_hh_l0.round(), torch.eye(4)[1].repeat_interleave(64))


def activate(inputs):
    return functional.leaky_relu(inputs, 0.2)


def test_mlp_forward_model_is_residual_and_every_layer_reads_the_action():
    model, features, actions = MLPForwardModel(5, 3, 4, 1), torch.randn(6, 5), torch.randn(6, 3)

    def apply_layer(module, inputs):
        return module.layer(torch.cat([inputs, actions], 1))

    hidden = activate(apply_layer(model.first, features))
    hidden = hidden + apply_layer(model.outer[0], activate(apply_layer(model.inner[0], hidden)))
    assert_close(model(features, actions), apply_layer(model.last, hidden))


@pytest.mark.parametrize("image_size", [36, 42])
def test_unet_shifts_its_predicted_frame_into_the_stack(image_size):
    model = UNetForwardModel(EnvSpec(ACTIONS, (image_size, image_size, 1), stack=3), 4, 0)
    assert describe_layers(nn.ModuleList([model.down, model.up, model.last])) == (
        "Conv32/8/4/2 Conv32/4/2/1 Conv32/4/2/1 Conv32/3/1/1 Conv32/3/1/1 Conv16/3/1/1 PixelShuffle"
    )
    stacks, actions = torch.randn(2, 3, image_size, image_size), torch.randn(2, 3)
    large = activate(model.down[0](stacks))
    medium = activate(model.down[1](large))
    hidden = activate(model.down[2](medium))
    hidden = hidden + model.middle(hidden.flatten(1), actions).view(hidden.shape)
    hidden = medium + activate(model.up[0](functional.interpolate(hidden, medium.shape[2:])))
    hidden = large + activate(model.up[1](functional.interpolate(hidden, large.shape[2:])))
    expected = torch.cat([stacks[:, 1:], functional.interpolate(model.last(hidden), image_size)], 1)
    assert_close(model(stacks[None], actions[None])[0], expected)
