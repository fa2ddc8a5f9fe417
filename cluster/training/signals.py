"""Stop and checkpoint requests. A termination signal makes a run save a checkpoint and stop."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# A closed terminal sends SIGHUP, and batch schedulers announce a time limit with the others. These
# are handled only where they would kill the process, so `nohup` and a program's handlers apply.
_FATAL_SIGNALS = (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)
# A wrapper such as `uv run` or `timeout` may deliver one Ctrl-C twice.
DUPLICATE_SIGNAL_SECONDS = 1


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


class SignalHandler:
    """Requests a stop. A SIGINT after an earlier signal also raises `KeyboardInterrupt`."""

    def __init__(self, control_flags: ControlFlags) -> None:
        self._control_flags = control_flags
        self._first_signal_time: float | None = None

    def __call__(self, signum: int, _frame: FrameType | None) -> None:
        self._control_flags.request_stop()
        now = time.monotonic()
        if self._first_signal_time is None:
            self._first_signal_time = now
        elif signum == signal.SIGINT and now - self._first_signal_time > DUPLICATE_SIGNAL_SECONDS:
            raise KeyboardInterrupt


class ControlFlags:
    """Set by a `SignalHandler` or the run board, and polled by the driver between reports."""

    def __init__(self) -> None:
        self.stop_requested = self.checkpoint_requested = False
        self._signal_handler = SignalHandler(self)

    def request_stop(self) -> None:
        self.stop_requested = True

    def apply_command(self, command: str) -> None:
        """Apply a command of the run board: "stop" or "checkpoint"."""
        if command == "stop":
            self.stop_requested = True
        elif command == "checkpoint":
            self.checkpoint_requested = True

    @contextmanager
    def handle_signals(self) -> Iterator[None]:
        """Install the signal handler, and restore the previous handlers on exit."""
        previous = {signum: signal.getsignal(signum) for signum in _STOP_SIGNALS + _FATAL_SIGNALS}
        self.install_handlers()
        try:
            yield
        finally:
            for signum, handler in previous.items():
                if _is_main_thread() and (handler is not None or signum in _STOP_SIGNALS):
                    signal.signal(signum, signal.SIG_DFL if handler is None else handler)

    def install_handlers(self) -> None:
        """Install the signal handler. Call again after `ray.init`, which takes over SIGTERM."""
        if _is_main_thread():
            for signum in _STOP_SIGNALS + _FATAL_SIGNALS:
                if signum in _STOP_SIGNALS or signal.getsignal(signum) == signal.SIG_DFL:
                    signal.signal(signum, self._signal_handler)
