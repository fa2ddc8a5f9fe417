"""Frame stacking during collection, for NumPy arrays and PyTorch tensors.

Vectors are stacked by the environment. Images are stacked by the policy, so that each frame is
normalized and sent to the learner once. Gymnasium's FrameStackObservation would repeat both
`frame_stack` times.
"""

from typing import Any


def push_frames(stacks: Any, frames: Any, first_indices: list[int], *, output: Any) -> None:
    """Write `stacks` to `output`, without their oldest frames and with `frames` appended.

    Args:
        stacks: [B, ..., stack, C], oldest frame first. Any contiguous shape of that size is valid.
        frames: [B, ..., C] newest frames.
        first_indices: Environments at the start of an episode, whose frame fills the stack.
        output: [B, ..., stack, C], contiguous.
    """
    channel_count = frames.shape[-1]
    if output.shape[-2] > 1:
        # One flat copy shifts every stack. The values that cross into the previous stack land in
        # its newest frame, which is overwritten next.
        output.reshape(-1)[:-channel_count] = stacks.reshape(-1)[channel_count:]
    output[..., -1, :] = frames
    if first_indices:
        output[first_indices] = frames[first_indices][..., None, :]
