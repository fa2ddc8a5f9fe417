"""Image resizing and grayscale conversion."""

import cv2
import numpy as np

# Actors run in parallel, so OpenCV's threads would only contend with them for cores.
cv2.setNumThreads(0)


def resize_image(
    image: np.ndarray, size: int, grayscale: bool, *, repeat_pixels: bool = False
) -> np.ndarray:
    """Return a new [size, size, C] array from [H, W, C].

    Args:
        grayscale: Convert each three consecutive channels from RGB to grayscale.
        repeat_pixels: Enlarge without interpolation, so that every value is preserved.
    """
    if grayscale:
        pixels = image.reshape(len(image), -1, 3)
        image = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).reshape(*image.shape[:2], -1)
    if image.shape[:2] == (size, size):
        return image.copy()
    if repeat_pixels and max(image.shape[:2]) <= size:
        rows, columns = (np.arange(size) * length // size for length in image.shape[:2])
        return image.take(columns, 1).take(rows, 0)
    # Area interpolation supports at most four channels.
    chunks = [
        cv2.resize(image[..., start : start + 4], (size, size), interpolation=cv2.INTER_AREA)
        for start in range(0, image.shape[2], 4)
    ]
    return np.concatenate([chunk.reshape(size, size, -1) for chunk in chunks], axis=2)
