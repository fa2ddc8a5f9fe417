r"""An intrinsic reward with episodic state: a count-based bonus within each episode.

cd examples
foray train --env lighthouse:Lighthouse-v0 --curiosity.reward episodic_counts:EpisodicCounts \
    --learner.extrinsic_weight 2 --steps 2e5
"""

import math

import torch
from torch import Tensor

import foray


class EpisodicCounts(foray.IntrinsicReward):
    """1 / √N, where N counts this episode's visits to the next observation's SimHash code."""

    # Fixed shapes and no host synchronization, so that a GPU replays it as a CUDA graph.
    capturable = True

    def __init__(self, spec, bits: int = 10) -> None:
        super().__init__(spec)
        self.observation_key = "vector" if spec.vector else "image"
        input_size = spec.vector or spec.stack * math.prod(spec.image)
        self.register_buffer("projection", torch.randn(input_size, bits))
        self.register_buffer("bit_values", 2 ** torch.arange(bits))

    def make_env_state(self) -> dict[str, Tensor]:
        """Return one environment's state at the start of an episode."""
        return {"counts": torch.zeros(2 ** len(self.bit_values))}

    def reward(self, batch: foray.Batch) -> Tensor:
        signs = batch.next_observations[self.observation_key].flatten(2) @ self.projection > 0
        codes = (signs * self.bit_values).sum(-1, keepdim=True)  # [T, B, 1]
        return batch.scan(self.count_visit, codes)

    def count_visit(self, state: dict[str, Tensor], codes: Tensor) -> tuple[dict, Tensor]:
        """Count one step's `codes` [B, 1] in `state["counts"]` [B, 2**bits]."""
        visits = state["counts"].gather(1, codes) + 1
        return {"counts": state["counts"].scatter(1, codes, visits)}, visits[:, 0].rsqrt()
