"""Stream RGB frames into an MP4 or a GIF, which is written atomically."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np
from av.filter import Graph

from curiosity.core.atomic_write import open_atomically
from curiosity.core.errors import InputError, require

# Video players slow down a GIF with a higher frame rate.
MAX_FPS = 50
# FFmpeg converts RGB with this matrix. Without the tag, players assume another for large videos.
BT601 = 6


class VideoEncoder:
    def __init__(self, file: BinaryIO, container_format: str, fps: float) -> None:
        self._container = av.open(file, "w", container_format)
        self._fps = Fraction(min(fps, MAX_FPS)).limit_denominator(100)
        self._is_gif, self._frame_count = container_format == "gif", 0
        self._stream: Any = None
        self._palette_filter: Graph | None = None

    def add_frame(self, image: np.ndarray) -> None:
        """Encode `image`, uint8 [H, W, 3]. H and W must be even, and equal in all frames."""
        frame: Any = av.VideoFrame.from_ndarray(image, "rgb24")
        frame.pts, frame.time_base = self._frame_count, 1 / self._fps
        if not self._frame_count:
            self._add_stream(frame)
        self._frame_count += 1
        if self._palette_filter:
            self._palette_filter.vpush(frame)
            frame = self._palette_filter.vpull()
        self._container.mux(self._stream.encode(frame))

    def flush(self) -> None:
        self._container.mux(self._stream.encode())

    def close(self) -> None:
        self._container.close()

    def _add_stream(self, frame: av.VideoFrame) -> None:
        if self._is_gif:
            self._stream = self._container.add_stream("gif", self._fps)
            self._palette_filter = _make_palette_filter(frame)
        else:
            options = {"crf": "18", "preset": "veryfast", "threads": "1"}
            self._stream = self._container.add_stream("libx264", self._fps, options=options)
            self._stream.codec_context.colorspace = BT601
        codec = self._stream.codec_context
        codec.pix_fmt = "pal8" if self._is_gif else "yuv420p"
        codec.width, codec.height = frame.width, frame.height


def _make_palette_filter(template: av.VideoFrame) -> Graph:
    """Build a filter with a palette per frame. A global one would need all frames in memory."""
    graph = Graph()
    source = graph.add_buffer(
        width=template.width,
        height=template.height,
        format=template.format,
        time_base=template.time_base,
    )
    split = graph.add("split")
    palettegen = graph.add("palettegen", "stats_mode=single")
    paletteuse = graph.add("paletteuse", "new=1:dither=none")
    source.link_to(split)
    split.link_to(paletteuse, 0, 0)
    split.link_to(palettegen, 1, 0)
    palettegen.link_to(paletteuse, 0, 1)
    paletteuse.link_to(graph.add("buffersink"))
    graph.configure()
    return graph


@contextmanager
def open_video_encoder(path: Path, fps: float) -> Iterator[VideoEncoder]:
    container_format = path.suffix.lower().removeprefix(".")
    require(container_format in ("mp4", "gif"), f"The video {path} must end in .mp4 or .gif.")
    require(not path.is_dir(), f"{path} is a directory. The video path must be a file.")
    with ExitStack() as stack:
        try:
            file = stack.enter_context(open_atomically(path))
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}.") from error
        encoder = stack.enter_context(closing(VideoEncoder(file, container_format, fps)))
        yield encoder
        encoder.flush()
