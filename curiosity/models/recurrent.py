"""The recurrent core. Its state, [B, 2 × size], is reset at an episode's first observation."""

from itertools import pairwise

import torch
from torch import Tensor, nn


class LSTMCore(nn.Module):
    def __init__(self, input_size: int, size: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(input_size, size)
        with torch.no_grad():
            # The forget gate's bias is the second quarter.
            self.lstm.get_parameter("bias_hh_l0")[size : 2 * size] += 1

    def forward(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return outputs [T, B, size] and the last state, without any reset.

        Args:
            inputs: [T, B, input_size].
            state: [B, 2 × size] concatenated hidden and cell states.
        """
        # cuDNN would autocast to float16, which has no loss scaling here.
        with torch.autocast(inputs.device.type, enabled=False):
            initial_state = tuple(half.contiguous() for half in state[None].chunk(2, -1))
            outputs, final_state = self.lstm(inputs.float(), initial_state)
        return outputs, torch.cat(final_state, -1)[0]

    def unroll(
        self, inputs: Tensor, state: Tensor, is_first: Tensor, *, segmented: bool
    ) -> tuple[Tensor, Tensor]:
        """Return outputs [T, B, size], and the detached state after each step, [T, B, 2 × size].

        The states are defined only at the steps that precede a reset.

        Args:
            inputs: [T, B, input_size].
            state: [B, 2 × size] state before the first step.
            is_first: [T, B] steps before which the state is reset.
            segmented: Run the fused LSTM from one reset to the next. That is 1.7 times faster
                on a CPU, but reads `is_first` on the host, so a CUDA graph cannot capture it.
        """
        keep_mask = ~is_first[..., None]
        if segmented:
            return self._unroll_segments(inputs, state, keep_mask)
        hidden, cell = state.chunk(2, -1)
        outputs, cells = [], []
        with torch.autocast(inputs.device.type, enabled=False):
            for step_inputs, step_mask in zip(inputs.float(), keep_mask.float(), strict=True):
                previous = hidden * step_mask, cell * step_mask
                hidden, cell = torch.lstm_cell(step_inputs, previous, *self.lstm.parameters())
                outputs.append(hidden)
                cells.append(cell.detach())
        stacked = torch.stack(outputs)
        return stacked, torch.cat([stacked.detach(), torch.stack(cells)], -1)

    def _unroll_segments(
        self, inputs: Tensor, state: Tensor, keep_mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Implement `unroll`. `keep_mask` [T, B, 1] is false where the state is reset."""
        reset_times = (~keep_mask).any(1).nonzero()[:, 0].tolist()
        outputs, states = [], state.new_zeros(len(inputs), *state.shape)
        for start, stop in pairwise(sorted({0, *reset_times, len(inputs)})):
            output, state = self(inputs[start:stop], state * keep_mask[start])
            outputs.append(output)
            states[stop - 1] = state.detach()
        return torch.cat(outputs), states
