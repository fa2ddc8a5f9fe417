"""Frame buffers are reused across updates."""

import pytest

from cluster.training.frame_pool import FrameBufferPool

from harness import make_noise_run


@pytest.mark.slow
def test_frame_buffers_are_allocated_once(monkeypatch):
    buffers, allocate = [], FrameBufferPool.allocate

    def record_buffer(pool, *arguments):
        buffers.append(allocate(pool, *arguments))
        return buffers[-1]

    monkeypatch.setattr(FrameBufferPool, "allocate", record_buffer)
    local_run = make_noise_run()
    for _ in range(4):
        local_run.update()
    assert (len(buffers), len({buffer.ctypes.data for buffer in buffers})) == (8, 2)
