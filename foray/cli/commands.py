"""The subcommands. Each imports its own dependencies, so that the others start without them."""

import argparse
import json
import shlex
import signal
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, TextIO

from curiosity.core.errors import InputError, RunError
from foray.cli.parser import get_overrides, parse_arguments
from foray.terminal import escape_control_characters, guard_output, redirect_stdout_to_stderr


def run(argv: Sequence[str]) -> int:
    """Run the command in `argv`, which excludes the program name.

    Returns:
        The exit status: 0 finished or stopped, 1 failed, 2 invalid input, 130 interrupted.
    """
    with guard_output(on_broken_pipe=lambda: None):
        try:
            arguments = parse_arguments(argv)
            _HANDLERS[arguments.command](arguments)
        except (InputError, RunError, OSError) as error:
            _print_escaped(f"foray: {error}", sys.stderr)
            return 2 if isinstance(error, InputError) else 1
        except KeyboardInterrupt:
            if argv and argv[0] in ("train", "resume", "sweep"):
                print("Stopped.")
                return 0
            _print_escaped("foray: interrupted.", sys.stderr)
            return 128 + signal.SIGINT
        return 0


def _print_escaped(text: str, file: TextIO | None = None) -> None:
    print(escape_control_characters(text), file=file)


def _run_train(arguments: argparse.Namespace) -> None:
    from foray.config.loader import make_config

    config = make_config(arguments.preset, arguments.config, **get_overrides(arguments))
    from foray.api import train

    _print_summary(train(config))


def _run_resume(arguments: argparse.Namespace) -> None:
    from foray.api import resume

    options = {name.rpartition(".")[2]: value for name, value in get_overrides(arguments).items()}
    if options.get("mirror", False) is None:
        options["mirror"] = False
    _print_summary(resume(arguments.directory, **options))


def _print_summary(summary: dict[str, Any]) -> None:
    from foray.progress import format_result

    _print_escaped(format_result(summary))
    if summary["status"] == "stopped":
        _print_escaped(f"Resume with: foray resume {shlex.quote(summary['out'])}")


def _run_eval(arguments: argparse.Namespace) -> None:
    from foray.evaluation.evaluate import evaluate, format_evaluation

    names = ("checkpoint", "episodes", "seed", "env", "video", "max_episode_steps", "greedy")
    with redirect_stdout_to_stderr() if arguments.json else nullcontext():
        result = evaluate(arguments.directory, **{name: getattr(arguments, name) for name in names})
    text = json.dumps(result, allow_nan=False) if arguments.json else format_evaluation(result)
    _print_escaped(text)


def _run_export(arguments: argparse.Namespace) -> None:
    from foray.evaluation.export import export, format_export

    metadata = export(arguments.directory, arguments.out, checkpoint=arguments.checkpoint)
    _print_escaped(f"{format_export(metadata)}\nPolicy: {arguments.out}")


def _run_sweep(arguments: argparse.Namespace) -> None:
    from foray.sweep import run_sweep

    run_sweep(arguments.file, arguments.out, parallel=arguments.parallel, dry_run=arguments.dry_run)


def _run_report(arguments: argparse.Namespace) -> None:
    from foray.report import write_report

    options = {"threshold": arguments.threshold, "figures": arguments.figures}
    write_report(arguments.directories, arguments.out, **options)
    print(f"Report: {arguments.out}")


def _run_presets(arguments: argparse.Namespace) -> None:
    from foray.config.loader import PRESETS, make_config

    if arguments.preset:
        from cluster.storage.run_directory import serialize_config

        print(serialize_config(make_config(arguments.preset).resolve_batch_settings()), end="")
        return
    for name, path in PRESETS.items():
        first_line = path.read_text(encoding="utf-8").partition("\n")[0]
        print(f"{name:<17}{first_line.removeprefix('# ')}")


def _run_top(arguments: argparse.Namespace) -> None:
    from foray.cli.top import show_run_board

    show_run_board(once=arguments.once)


def _send_board_command(arguments: argparse.Namespace) -> None:
    from cluster.monitoring.run_board import RunBoardClient

    record = RunBoardClient().send_command(arguments.run, arguments.command)
    _print_escaped(f"Sent `{arguments.command}` to {record['name']} on {record['host']}.")


def _run_doctor(_: argparse.Namespace) -> None:
    from foray.cli.doctor import run_diagnostics

    run_diagnostics()


_HANDLERS = {
    "train": _run_train,
    "resume": _run_resume,
    "eval": _run_eval,
    "export": _run_export,
    "sweep": _run_sweep,
    "report": _run_report,
    "presets": _run_presets,
    "top": _run_top,
    "stop": _send_board_command,
    "checkpoint": _send_board_command,
    "doctor": _run_doctor,
}
