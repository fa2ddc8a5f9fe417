"""The driver's loop on either backend: call a `Trainer`, and record its reports."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from cluster.monitoring.records import LearnerReport
from cluster.monitoring.throughput import RunStatus, ThroughputTracker
from cluster.storage.checkpoint_format import Checkpoint
from cluster.storage.mirror_uploader import MirrorUploader
from cluster.storage.recorder import Recorder
from cluster.training.callback_list import CallbackList
from cluster.training.run_spec import RunSpec
from cluster.training.signals import ControlFlags

if TYPE_CHECKING:
    from cluster.monitoring.run_board import HeartbeatPublisher


class TrainerCaller(Protocol):
    def __call__(self, method: str, *arguments: Any) -> Callable[[], Any]:
        """Submit a call of a `Trainer` method, and return a function that waits for its result."""


@dataclass(frozen=True)
class RunController:
    run_spec: RunSpec
    recorder: Recorder
    source_checkpoint: Checkpoint | None
    """The checkpoint that `init_from` names."""
    callback: CallbackList
    control_flags: ControlFlags
    board: HeartbeatPublisher | None
    uploader: MirrorUploader | None

    def run(
        self,
        submit: TrainerCaller,
        device: str,
        on_status: Callable[[RunStatus], None] | None = None,
    ) -> None:
        """Train until the run is finished or stopped, and save a final checkpoint.

        The next call is submitted before a report is recorded, so a trainer in another process
        does not wait for logs and checkpoints to be written.
        """
        config, recorder, control_flags = self.run_spec.config, self.recorder, self.control_flags
        self.callback.on_log_message(
            f"Learner on {device}; {config.group_count} groups of {config.group_size} environments."
        )
        throughput_tracker, step = ThroughputTracker(config), recorder.counters.step
        until_step = recorder.get_next_checkpoint_step(step)
        get_report = None if control_flags.stop_requested else submit("run_updates", until_step)
        while get_report:
            report: LearnerReport = get_report()
            step = report.updates[-1].step if report.updates else step
            is_stopped = control_flags.stop_requested or self.callback.stop_requested
            is_last = step >= config.steps or is_stopped
            get_state = None
            if report.is_calibrated and (
                is_last
                or step >= until_step
                or control_flags.checkpoint_requested
                or recorder.is_checkpoint_due
            ):
                control_flags.checkpoint_requested = False
                get_state = None if recorder.is_saved(step) else submit("export_state")
            until_step = recorder.get_next_checkpoint_step(step)
            get_report = None if is_last else submit("run_updates", until_step)
            status = self._record_report(report, throughput_tracker)
            if on_status:
                on_status(status)
            if get_state:
                pruned_checkpoints = recorder.save(get_state())
                if self.uploader:
                    self.uploader.request_upload(pruned_checkpoints)
                self.callback.dispatch_checkpoint(
                    recorder.counters, recorder.get_checkpoint_path(step)
                )

    def _record_report(
        self, report: LearnerReport, throughput_tracker: ThroughputTracker
    ) -> RunStatus:
        self.recorder.add_report(report, self.callback.dispatch_update)
        for message in report.log_messages:
            self.callback.on_log_message(message)
        status = throughput_tracker.get_status(report, self.recorder.counters)
        self.recorder.counters.bottleneck = status.bottleneck
        self.callback.on_status(status)
        if self.board:
            self.board.status = status
        return status
