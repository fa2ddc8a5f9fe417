"""The lifecycle of a run: validate, recover, train, and write the summary."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any

from cluster.config import RunConfig
from cluster.monitoring.board_address import has_board
from cluster.ray.connection import check_address, connect, has_cluster
from cluster.storage.checkpoint_format import Checkpoint
from cluster.storage.mirror import Mirror
from cluster.storage.mirror_uploader import MirrorUploader
from cluster.storage.recorder import Recorder
from cluster.storage.recovery import check_run, recover_run
from cluster.storage.run_directory import RunDirectory, RunState, lock_directory
from cluster.training.callback_list import CallbackList, check_callbacks, make_callbacks
from cluster.training.callbacks import Callback
from cluster.training.controller import RunController
from cluster.training.pretrained import load_source_checkpoint
from cluster.training.run_spec import RunSpec, check_networks
from cluster.training.signals import ControlFlags
from curiosity.core.errors import RunError


@dataclass(frozen=True)
class TrainingRun:
    run_spec: RunSpec
    directory: RunDirectory
    check_settings: Callable[[RunState], None]
    """Raises `InputError` if a saved run's config differs from that of `run_spec`."""
    saved_steps: int | None
    """`steps` in the saved run's config, or None for a new run."""
    read_source_config: Callable[[RunDirectory], RunConfig]
    """Returns the config of the run that `init_from` names."""

    def check(self, callback: Callback) -> tuple[Mirror | None, Checkpoint | None]:
        """Validate the run without writing, and return its mirror and `init_from` checkpoint."""
        run_spec, url = self.run_spec, self.run_spec.config.mirror
        check_callbacks(run_spec.config)
        mirror = Mirror(url, self.directory, callback.on_log_message) if url else None
        states = check_run(self.directory, mirror, self.check_settings)
        source_checkpoint = None
        has_progress = any(state.has_progress for state in states)
        if run_spec.config.init_from is not None and not has_progress:
            source = RunDirectory(run_spec.config.init_from)
            source_config = self.read_source_config(source)
            source_checkpoint = load_source_checkpoint(
                run_spec, source_config, source, callback.on_log_message
            )
        check_networks(
            run_spec, local=run_spec.config.cluster.backend == "local" or not has_cluster()
        )
        return mirror, source_checkpoint


def _run_backend(controller: RunController) -> None:
    """Import only the configured backend, since one loads PyTorch and the other Ray."""
    if controller.run_spec.config.cluster.backend == "local":
        from cluster.training.local_backend import run_in_process

        run_in_process(controller)
        return
    with connect([controller.run_spec], controller.callback) as is_local_cluster:
        from cluster.ray.supervisor import Supervisor

        controller.control_flags.install_handlers()
        Supervisor(controller).run(is_local_cluster=is_local_cluster)


def run_training(
    run: TrainingRun,
    reporter: Callback,
    control_flags: ControlFlags,
    user_callbacks: Sequence[Callback] = (),
) -> dict[str, Any]:
    """Start or resume the run, and return its summary. `user_callbacks` follow the config's."""
    run_spec, directory, config = run.run_spec, run.directory, run.run_spec.config
    if config.cluster.backend == "ray":
        check_address()
    mirror, source_checkpoint = run.check(reporter)
    callbacks = [*make_callbacks(config), *user_callbacks]
    callback = CallbackList(config, directory.path, reporter, callbacks)
    with lock_directory(directory.path), control_flags.handle_signals(), ExitStack() as stack:
        stack.enter_context(callback)
        board = None
        if has_board():
            from cluster.monitoring.run_board import HeartbeatPublisher

            board = HeartbeatPublisher(
                directory.path, config.env, control_flags.apply_command, callback.on_log_message
            )
            stack.callback(board.close)
        if mirror:
            callback.on_log_message(f"Mirror: {mirror.url}")
        resume_point = recover_run(directory, mirror, run.check_settings, callback.on_log_message)
        step = resume_point.checkpoint.counters.step if resume_point.checkpoint else 0
        resume_suffix = f", from step {step:,}" if resume_point.checkpoint else ""
        callback.on_log_message(f"Run directory: {directory.path}{resume_suffix}")
        if step > config.update_count * config.steps_per_update:
            callback.on_log_message(
                f"The run is already past steps={config.steps:,}: nothing to train."
            )
            run_spec = replace(run_spec, config=replace(config, steps=run.saved_steps or step))
        recorder = Recorder(
            directory, run_spec.config, run_spec.env_record, resume_point, callback.on_log_message
        )
        # The stack unwinds in reverse, so W&B, which may be slow, closes after the last upload.
        stack.callback(recorder.close_writers)
        try:
            uploader = _start_uploader(mirror, recorder, callback) if mirror else None
            if uploader:
                stack.push(lambda _, error, __: _close_uploader(uploader, error, callback))
            callback.dispatch_start(recorder.counters)
            if step < config.steps and not callback.stop_requested:
                recorder.start_writers()
                controller = RunController(
                    run_spec, recorder, source_checkpoint, callback, control_flags, board, uploader
                )
                _run_backend(controller)
            return recorder.finish()
        except KeyboardInterrupt:
            recorder.restore_last_checkpoint()
            return recorder.finish()
        except BaseException as error:
            # If the disk is full, propagate the original error.
            with suppress(OSError):
                recorder.write_summary("failed", str(error))
            raise


def _start_uploader(mirror: Mirror, recorder: Recorder, callback: Callback) -> MirrorUploader:
    with mirror.translate_errors():
        mirror.start_uploads(recorder.identity.config.encode())
    uploader = MirrorUploader(mirror, callback.on_log_message)
    uploader.request_upload([])
    return uploader


def _close_uploader(
    uploader: MirrorUploader, run_error: BaseException | None, callback: Callback
) -> None:
    """Close `uploader`. If `run_error` is set, log an upload error instead of raising it."""
    try:
        uploader.close()
    except RunError as error:
        if not run_error:
            raise
        callback.on_log_message(str(error))
