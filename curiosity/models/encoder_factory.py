"""Construct a built-in or user-defined encoder, and validate the latter."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from curiosity.core.errors import InputError, require
from curiosity.core.registry import ENCODERS, translate_component_errors
from curiosity.data.frame_stack import Observations
from curiosity.data.specs import EnvSpec
from curiosity.models.encoders import Encoder

_PROBE_BATCH_SIZE = 3


def make_encoder(
    name: str,
    spec: EnvSpec,
    kwargs: Mapping[str, Any] | None = None,
    *,
    final_activation: bool = True,
    layer_norm: bool = False,
) -> Encoder:
    """`kwargs` apply to a `module:Class`, and `final_activation` to a built-in encoder."""
    if name not in ENCODERS.names:
        return UserEncoder(name, spec, kwargs or {}, layer_norm=layer_norm)
    encoder_class: Any = ENCODERS.resolve_class(name)
    return encoder_class(spec, final_activation=final_activation, layer_norm=layer_norm)


class UserEncoder(Encoder):
    """Wraps a `module:Class` encoder, to check its output and to apply `agent.layer_norm`."""

    def __init__(
        self, name: str, spec: EnvSpec, kwargs: Mapping[str, Any], *, layer_norm: bool
    ) -> None:
        super().__init__(spec)
        self.name, self._spec = name, spec
        with translate_component_errors("encoder", name):
            self._make_network = partial(ENCODERS.resolve_class(name), spec, **kwargs)
            self.network = network = self._make_network()
            require(hasattr(network, "training"), "its __init__ must call super().__init__(spec)")
            output_size = getattr(network, "output_size", None)
            require(
                isinstance(output_size, int) and output_size > 0,
                f"its __init__ must set output_size to a positive int, not {output_size!r}",
            )
        self.output_size, self.capturable = network.output_size, network.capturable
        self.image_feature_size = network.image_feature_size
        self.layer_norm = nn.LayerNorm(self.output_size) if layer_norm else nn.Identity()

    def forward(self, observations: Observations) -> Tensor:
        return self.layer_norm(self._encode(self.network, observations))

    def encode_images(self, images: Tensor) -> Tensor:
        return self.network.encode_images(images)

    def _encode(self, network: Encoder, observations: Observations) -> Tensor:
        # `len` would fix the batch size of an exported policy.
        shape = [next(iter(observations.values())).shape[0], self.output_size]
        output = network(observations)
        is_tensor = torch.is_tensor(output)
        if not (is_tensor and output.is_floating_point() and list(output.shape) == shape):
            actual = f"{output.dtype} {list(output.shape)}" if is_tensor else type(output).__name__
            raise InputError(
                f"encoder: {self.name} returned {actual} from `forward`. It must return a "
                f"floating-point tensor of shape [N, output_size] = {shape}."
            )
        return output

    @torch.no_grad()
    def check_outputs(self) -> None:
        """Check on random observations that the learner and an actor compute the same output."""
        with torch.random.fork_rng(devices=[]):
            observations = _sample_observations(self._spec)
            learner_copy, actor_copy = self._make_network(), self._make_network().eval()
            try:
                actor_copy.load_state_dict(learner_copy.state_dict())
                learner_output, actor_output = (
                    self._encode(network, {key: v.clone() for key, v in observations.items()})
                    for network in (learner_copy, actor_copy)
                )
            except (RuntimeError, LookupError, TypeError, AttributeError) as error:
                shapes = {key: list(value.shape) for key, value in observations.items()}
                raise InputError(
                    f"encoder: {self.name} failed on observations of shapes {shapes}: {error!r}"
                ) from error
        require(
            torch.allclose(learner_output, actor_output, rtol=1e-3, atol=1e-5),
            f"encoder: {self.name} gives another output in a copy that has the same state_dict and "
            "is in eval mode, as on an actor. Register every tensor as a parameter or persistent "
            "buffer, remove dropout, and replace BatchNorm with GroupNorm or LayerNorm.",
        )


def _sample_observations(spec: EnvSpec) -> Observations:
    """Return `_PROBE_BATCH_SIZE` observations with the shapes and memory layout of real ones."""
    observations = {}
    if spec.image:
        height, width, channels = spec.image
        images = torch.randn(_PROBE_BATCH_SIZE, height, width, spec.stack * channels)
        observations["image"] = images.permute(0, 3, 1, 2)
    if spec.vector:
        observations["vector"] = torch.randn(_PROBE_BATCH_SIZE, spec.vector)
    return observations
