"""The argument parser. The flags of `foray train` are generated from the config dataclasses."""

import argparse
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from curiosity.core.errors import InputError, format_unknown_name, require
from foray.config.schema import FIELDS, SECTIONS

type _Subparsers = argparse._SubParsersAction[_ArgumentParser]


class _ArgumentParser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        # Parse -1e-4 and -inf as values, so that validation reports them with their setting's name.
        self._negative_number_matcher = re.compile(r"-(\.?\d|\.?inf|nan)", re.IGNORECASE)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    """Parse `argv`, which excludes the program name. `command` holds the subcommand's name."""
    parser = _ArgumentParser(prog="foray", description="Train curiosity-driven agents on Ray.")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    _add_training_commands(subparsers)
    _add_analysis_commands(subparsers)
    _add_utility_commands(subparsers)
    if argv and not argv[0].startswith("-") and argv[0] not in subparsers.choices:
        raise InputError(format_unknown_name("command", argv[0], subparsers.choices))
    arguments, unknown = parser.parse_known_args(argv or ["--help"])
    if flags := [token.partition("=")[0] for token in unknown if token.startswith("--")]:
        require(argv[0] == "train", f"`foray {argv[0]}` does not take {flags[0]}.")
        from foray.config.validation import format_unknown_key

        raise InputError(format_unknown_key(flags[0].removeprefix("--")))
    require(not unknown, f"Unexpected argument: {' '.join(unknown)}")
    return arguments


def get_overrides(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the settings that were given as flags, by dotted name."""
    from foray.config.loader import parse_flag

    overrides = {name: value for name, value in vars(arguments).items() if name in FIELDS}
    overrides.pop("preset", None)
    for name, value in overrides.items():
        if isinstance(value, list):
            # Several tokens become one YAML list. A single token may be a list already.
            items = "".join(f"- {token}\n" for token in value)
            overrides[name] = value[0] if len(value) == 1 else items or "[]"
        else:
            overrides[name] = parse_flag(name, value)
    return overrides


def _add_setting_flag(group: argparse._ActionsContainer, name: str) -> None:
    """Accept the flag with underscores and with hyphens, and list one spelling in the help."""
    field = FIELDS[name]
    spellings = [name, name.replace("_", "-")]
    primary, *aliases = dict.fromkeys(spellings if "." in name else reversed(spellings))
    options: dict[str, Any] = {"dest": name, "default": argparse.SUPPRESS}
    options["metavar"] = "|".join(field.choices) or name.rpartition(".")[2].upper()
    if field.accepts_type(tuple):
        options["nargs"] = "*"
    elif field.accepts_type(bool):
        options |= {"nargs": "?", "const": "true", "metavar": "true|false"}
    group.add_argument(f"--{primary}", help=field.description, **options)
    for alias in aliases:
        group.add_argument(f"--{alias}", help=argparse.SUPPRESS, **options)


def _add_training_commands(subparsers: _Subparsers) -> None:
    train = subparsers.add_parser(
        "train",
        help="start a run, or resume the one in --out",
        usage="foray train [PRESET] [--config FILE.yaml] [--SETTING VALUE ...]",
        description="Flags override the config file, which overrides the preset.",
    )
    train.add_argument("preset", nargs="?", metavar="PRESET", help="See `foray presets`.")
    train.add_argument("--config", metavar="FILE.yaml", help="A YAML config file.")
    groups = {name: train.add_argument_group(name, text) for name, text in SECTIONS.items()}
    for name in [name for name in FIELDS if name != "preset"]:
        _add_setting_flag(groups.get(name.partition(".")[0], train), name)

    resume = subparsers.add_parser("resume", help="resume a run from its latest checkpoint")
    resume.add_argument("directory", metavar="DIR", help="The run directory.")
    for name in ("steps", "actors", "mirror", "cluster.backend"):
        _add_setting_flag(resume, name)


def _add_analysis_commands(subparsers: _Subparsers) -> None:
    evaluate = subparsers.add_parser("eval", help="evaluate a checkpoint, or record a video")
    evaluate.add_argument("directory", metavar="DIR", help="The run directory.")
    evaluate.add_argument("--checkpoint", metavar="STEP|best", help="Default: the latest.")
    evaluate.add_argument("--episodes", type=int, default=30, metavar="N", help="Default: 30.")
    evaluate.add_argument("--seed", type=int, default=0, metavar="N", help="Seed of the episodes.")
    evaluate.add_argument("--env", metavar="ID", help="Another environment with the same spaces.")
    evaluate.add_argument(
        "--max-episode-steps", type=int, metavar="N", help="Override the run's time limit."
    )
    evaluate.add_argument("--greedy", action="store_true", help="Take the most probable actions.")
    evaluate.add_argument("--video", metavar="FILE", help="Record an episode, as .mp4 or .gif.")
    evaluate.add_argument("--json", action="store_true", help="Print the result as JSON.")

    export = subparsers.add_parser("export", help="write a policy that runs without Foray")
    export.add_argument("directory", metavar="DIR", help="The run directory.")
    export.add_argument("--out", required=True, metavar="FILE", help="A .onnx or .pt2 file.")
    export.add_argument("--checkpoint", metavar="STEP|best", help="Default: the latest.")

    sweep = subparsers.add_parser("sweep", help="train a grid of runs, and report on them")
    sweep.add_argument("file", metavar="FILE.yaml", help="A config with `grid` or `variants`.")
    sweep.add_argument("--out", required=True, metavar="DIR", help="Parent directory of the runs.")
    sweep.add_argument("--parallel", type=int, metavar="N", help="Maximum concurrent runs.")
    sweep.add_argument("--dry-run", action="store_true", help="Only validate and list the runs.")

    report = subparsers.add_parser("report", help="write an HTML report on runs or a sweep")
    report.add_argument(
        "directories", nargs="+", metavar="DIR", help="Run directories, or their parents."
    )
    report.add_argument("--out", required=True, metavar="FILE.html", help="The output file.")
    report.add_argument(
        "--threshold", type=float, metavar="SCORE", help="Report the steps to reach this score."
    )
    report.add_argument("--figures", metavar="DIR", help="Also save plots as PNG, PDF and SVG.")


def _add_utility_commands(subparsers: _Subparsers) -> None:
    presets = subparsers.add_parser("presets", help="list the presets, or print one's settings")
    presets.add_argument("preset", nargs="?", metavar="PRESET")

    top = subparsers.add_parser("top", help="monitor the runs and actors on the run board")
    top.add_argument("--once", action="store_true", help="Print once and exit, as in a pipe.")
    for name, action in [("stop", "checkpoint and stop"), ("checkpoint", "save a checkpoint now")]:
        command = subparsers.add_parser(name, help=f"request a run on the run board to {action}")
        command.add_argument("run", metavar="RUN", help="The run's name, id or directory.")

    subparsers.add_parser("doctor", help="check the installation, GPU, cluster and run board")
