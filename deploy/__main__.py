"""python -m deploy [--provider NAME] [--settings FILE] COMMAND"""

import argparse
import os
import pkgutil
import signal
import sys
from pathlib import Path

from curiosity.core.errors import InputError, RunError, require
from deploy.settings import DEFAULT_SETTINGS_PATH, load_settings

# Imported lazily, because the cloud client libraries are slow to import.
PROVIDERS = {
    "aws": "deploy.providers.aws:AWSProvider",
    "gcp": "deploy.providers.gcp:GCPProvider",
    "ssh": "deploy.providers.ssh:SSHProvider",
    "compose": "deploy.providers.compose:ComposeProvider",
}
COMMANDS = ("up", "status", "dashboard", "submit", "fetch", "down", "build")


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m deploy", description="See docs/cluster.md.")
    parser.add_argument("--provider", default="", help=", ".join(PROVIDERS))
    parser.add_argument("--settings", type=Path, default=DEFAULT_SETTINGS_PATH)
    parser.add_argument("--discard-runs", action="store_true", help="down: do not fetch the runs")
    parser.add_argument("command", choices=COMMANDS)
    parser.add_argument(
        "arguments", nargs=argparse.REMAINDER, help="submit: passed to `foray train`"
    )
    return parser


def _dispatch_command(options: argparse.Namespace) -> None:
    require(options.provider in PROVIDERS, f"Set PROVIDER to one of: {', '.join(PROVIDERS)}.")
    require(
        options.command == "submit" or not options.arguments,
        f"{options.command} takes no arguments.",
    )
    settings = load_settings(options.settings)
    # These variables may name another cluster, and Ray prefers them to the tunnel's address.
    for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):
        os.environ.pop(name, None)
    os.environ["RAY_AUTH_MODE"] = "token"
    provider_class = pkgutil.resolve_name(PROVIDERS[options.provider])
    if options.command in ("up", "build"):
        cluster = provider_class(settings)
    else:
        cluster = provider_class.open_recorded(settings)
    from deploy import commands, lifecycle

    match options.command:
        case "up":
            lifecycle.start_cluster(cluster)
        case "down":
            lifecycle.stop_cluster(cluster, discard_runs=options.discard_runs)
        case "build":
            # For compose this builds the image, which Kubernetes also runs.
            cluster.prepare_launch()
        case "status":
            commands.print_status(cluster)
        case "dashboard":
            commands.forward_dashboards(cluster)
        case "submit":
            commands.submit_job(cluster, options.arguments)
        case "fetch":
            commands.download_runs(cluster)


def main(argv: list[str] | None = None) -> int:
    try:
        _dispatch_command(_build_parser().parse_args(argv))
    except (InputError, RunError, OSError) as error:
        print(error, file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


if __name__ == "__main__":
    sys.exit(main())
