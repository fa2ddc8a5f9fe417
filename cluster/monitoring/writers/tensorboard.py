"""Write TensorBoard event files."""

import time
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.event_file_writer import EventFileWriter


# No higher-level writer fits. `tensorboard.summary.Writer` has neither images nor a purge.
# tensorboardX 2.6 and `torch.utils.tensorboard` import PyTorch, which the driver must not:
# importing tensorboardX takes 1.7 s and 595 MB of RSS, and this module 0.25 s and 73 MB.
class TensorBoardWriter:
    """The event file is created on first use, on the thread whose errors are caught."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    @cached_property
    def _writer(self) -> EventFileWriter:
        return EventFileWriter(str(self._directory))

    def discard_after(self, step: int) -> None:
        """Make TensorBoard purge the events after `step`."""
        self._write_event(step + 1, session_log={"status": "START"})

    def _write_event(self, step: int, **content: Any) -> None:
        self._writer.add_event(Event(wall_time=time.time(), step=step, **content))
        self._writer.flush()

    def write_scalars(self, step: int, values: dict[str, float]) -> None:
        entries = [{"tag": tag, "simple_value": value} for tag, value in values.items()]
        self._write_event(step, summary={"value": entries})

    def write_image(self, step: int, tag: str, rgb: np.ndarray) -> None:
        png = cv2.imencode(".png", rgb[..., ::-1])[1].tobytes()
        image = {"height": rgb.shape[0], "width": rgb.shape[1], "encoded_image_string": png}
        self._write_event(step, summary={"value": [{"tag": tag, "image": image}]})

    def close(self, *, has_failed: bool) -> None:
        self._writer.close()
