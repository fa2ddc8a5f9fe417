"""The JSON Lines logger and the writers that it forwards metrics to."""

import cv2
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from cluster.monitoring.records import RUN_METRIC_NAMES, TrainingCounters, UpdateResult
from cluster.monitoring.writers.background import BackgroundWriter
from cluster.monitoring.writers.jsonl import MetricsLogger
from cluster.monitoring.writers.tensorboard import TensorBoardWriter

from runs import read_jsonl


def make_update(step, loss=0.0, image=None):
    metrics = {"loss": loss, "policy_lag": 1.0}
    return UpdateResult(step, 2.0, 0.5, {0: 1.0}, (0,), 0, metrics, [], image)


def test_a_line_has_the_means_of_its_updates(tmp_path):
    logger = MetricsLogger(tmp_path, step=100)
    logger.add_update(make_update(110, loss=1.0))
    logger.add_update(make_update(120, loss=2.0))
    for _ in range(2):
        logger.write_line(TrainingCounters(step=120, seconds=9.0, episodes=3, recent_scores=[4]))
    (line,) = read_jsonl(tmp_path)
    assert line.keys() - {"loss"} == RUN_METRIC_NAMES
    assert line == {
        "step": 120,
        "seconds": 9.0,
        "steps_per_second": 5.0,
        "score": 4.0,
        "episodes": 3,
        "learner_waiting": 0.25,
        "actors_waiting": 0.5,
        "policy_lag": 1.0,
        "loss": 1.5,
    }


def test_tensorboard_receives_images_in_rgb_order(tmp_path):
    image = np.arange(18, dtype=np.uint8).reshape(2, 3, 3)
    logger = MetricsLogger(tmp_path, step=0)
    logger.add_writer(BackgroundWriter("TensorBoard", TensorBoardWriter(tmp_path), pytest.fail))
    logger.add_update(make_update(10, image=image))
    logger.close_writers(has_failed=False)
    (event,) = EventAccumulator(str(tmp_path)).Reload().Images("frame_prediction_truth_error")
    assert (event.step, event.height, event.width) == (10, 2, 3)
    png = np.frombuffer(event.encoded_image_string, np.uint8)
    assert np.array_equal(cv2.imdecode(png, cv2.IMREAD_COLOR)[..., ::-1], image)


def test_the_first_error_is_logged_and_disables_a_background_writer():
    messages, calls = [], []
    writer = BackgroundWriter("Service", None, messages.append)
    writer.submit(lambda _: 1 / 0)
    writer.submit(calls.append)
    writer.close(has_failed=False)
    (message,) = messages
    assert message.startswith("Service logging stopped (ZeroDivisionError")
    assert not calls
