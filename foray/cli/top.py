"""`foray top`: display the runs on the run board."""

import time
from contextlib import suppress

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from cluster.monitoring.run_board import Record, RunBoardClient
from curiosity.core.errors import RunError
from foray.progress import format_remaining_time, format_score
from foray.terminal import escape_control_characters

SPARKLINE_BLOCKS = "▁▂▃▄▅▆▇█"
SPARKLINE_WIDTH = 10


def _format_sparkline(scores: list[float | None]) -> str:
    values = [score for score in scores if score is not None]
    points = values[:: -max(1, len(values) // SPARKLINE_WIDTH)][:SPARKLINE_WIDTH][::-1]
    if not points:
        return ""
    low, span = min(points), (max(points) - min(points)) or 1
    max_index = len(SPARKLINE_BLOCKS) - 1
    return "".join(SPARKLINE_BLOCKS[round((point - low) / span * max_index)] for point in points)


def _render_run(run: Record) -> RenderableType:
    # `Text` keeps Rich from parsing a name as markup.
    heading = f"{run['name']}  ({run['id']})  {run['env']} on {run['host']}"
    title = Text(escape_control_characters(heading.replace("\n", " ")), style="bold")
    status = run["status"]
    if not status:
        return Group(title, Text("starting\n"))
    metrics = Text(
        f"{status['steps']:,}/{status['total_steps']:,} steps  "
        f"{status['steps_per_second']:,.0f} steps/s  {format_remaining_time(status)} left  "
        f"score {format_score(status['score'])} {_format_sparkline(run['scores'])}\n"
        f"lag {status['policy_lag']:.1f}  GPU {status['gpu_utilisation']:.0f}%  waiting: "
        f"learner {status['learner_waiting']:.0%}, actors {status['actors_waiting']:.0%}  "
        f"bottleneck: {status['bottleneck'] or 'unknown'}\n"
        f"restarts: learner {status['learner_restarts']}, actors {status['actor_restarts']}"
    )
    table = Table("actor", "node", "groups", "steps/s", box=None)
    for actor in status["actors"]:
        groups = " ".join(map(str, actor["groups"]))
        node = Text(escape_control_characters(actor["node"] or "waiting"))
        table.add_row(str(actor["number"]), node, groups, f"{actor['steps_per_second']:,.0f}")
    return Group(title, metrics, table, Text())


def _render_board(board: RunBoardClient) -> RenderableType:
    runs = board.list_runs()
    return Group(*map(_render_run, runs)) if runs else Text("No runs on the run board.")


def show_run_board(*, once: bool) -> None:
    board, console = RunBoardClient(), Console()
    initial = _render_board(board)
    if once or not console.is_terminal:
        console.print(initial)
        return
    with suppress(KeyboardInterrupt), Live(initial, console=console, auto_refresh=False) as live:
        while True:
            time.sleep(1)
            try:
                live.update(_render_board(board), refresh=True)
            except RunError as error:
                live.update(Text(f"{error} Retrying."), refresh=True)
