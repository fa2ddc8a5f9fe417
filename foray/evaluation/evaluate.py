"""Evaluate a checkpoint on complete, seeded episodes."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from actors.evaluator import Evaluator
from curiosity.core.errors import require
from foray.estimates import estimate_episode_metrics
from foray.evaluation.saved_run import SavedRun


def evaluate(
    directory: str | Path,
    *,
    checkpoint: int | str | None = None,
    episodes: int = 30,
    seed: int = 0,
    env: str | None = None,
    video: str | Path | None = None,
    max_episode_steps: int | None = None,
    greedy: bool = False,
) -> dict[str, Any]:
    """Run a checkpoint's policy for complete episodes, on the CPU and without Ray.

    Args:
        directory: The run directory. The run may still be training.
        checkpoint: A step, "best" for the highest training score, or None for the latest.
        episodes: Number of episodes.
        seed: Seed of the environments and of action sampling.
        env: The id of another environment with the same observation and action spaces.
            None uses the training environment.
        video: The path of a .mp4 or .gif file in which to record the first episode.
        max_episode_steps: A time limit that overrides the run's, in agent steps.
        greedy: Take the most probable action, or a Gaussian's mean, instead of sampling.

    Returns:
        A JSON-serializable dict, in which non-finite numbers are None. "mean", "sd" and
        "interval" are the mean, standard deviation and 95% confidence interval of the raw score;
        the last two are None for one episode. "figures" has the same three for each other
        episode metric. "episodes" lists every episode, and "timed_out" counts the truncated ones.
        "run", "step", "weights_sha256", "env", "emulator", "seed", "greedy" and "video" record
        the inputs.

    Raises:
        InputError: An argument is invalid, the checkpoint is missing or corrupt, `env` has
            different spaces, or an episode without a time limit reaches 100,000 steps.
        RunError: The environment returned a non-finite observation or reward.
    """
    _require_integer("episodes", episodes, 1)
    _require_integer("seed", seed, 0)
    require(isinstance(greedy, bool), f"greedy must be True or False, not {greedy!r}.")
    if max_episode_steps is not None:
        _require_integer("max_episode_steps", max_episode_steps, 1)
    run = SavedRun.read(directory, checkpoint, env)
    if max_episode_steps:
        env_config = replace(run.env_factory.config, max_episode_steps=max_episode_steps)
        run = replace(run, env_factory=replace(run.env_factory, config=env_config))
    with ExitStack() as stack:
        stack.enter_context(_make_deterministic(seed))
        video_recorder = None
        if video is not None:
            # Only a video needs matplotlib and PyAV, which are slow to import.
            from foray.evaluation.video.recorder import record_video

            video = Path(video).expanduser().absolute()
            video_recorder = stack.enter_context(record_video(run, video))
        on_progress = stack.enter_context(_show_progress(episodes))
        evaluator = Evaluator(
            run.env_factory,
            run.agent,
            run.device_context,
            seed,
            on_progress=on_progress,
            is_greedy=greedy,
        )
        episode_records = evaluator.run_episodes(episodes, video_recorder)
    estimates = estimate_episode_metrics(episode_records)
    result = {
        "run": str(run.path),
        "step": run.checkpoint.counters.step,
        "weights_sha256": run.checkpoint.weights_sha256,
        "env": run.env_factory.id,
        "emulator": asdict(run.env_factory.config),
        "seed": seed,
        "greedy": greedy,
        **estimates.pop("score"),
        "timed_out": sum(episode["timed_out"] for episode in episode_records),
        "figures": estimates,
        "episodes": episode_records,
        "video": str(video) if video else None,
    }
    # JSON has no NaN or infinity.
    return json.loads(json.dumps(result), parse_constant=lambda _: None)


def format_evaluation(result: dict[str, Any]) -> str:
    """Format the result of `evaluate` as a few lines of text."""
    scores = [episode["score"] for episode in result["episodes"]]
    episodes = f"{len(scores):,} episode{'s' * (len(scores) > 1)}"
    env, step, seed = result["env"], result["step"], result["seed"]
    lines = [
        f"{env}, checkpoint at step {step:,}: {episodes}, seed {seed}"
        + ", greedy" * result["greedy"],
        *_format_estimates({"score": result} | result["figures"]),
        f"Scores range from {min(scores):,g} to {max(scores):,g}. "
        f"A time limit truncated {result['timed_out']:,} of {episodes}.",
    ]
    if result["video"]:
        lines.append(f"Video of the first episode (score {scores[0]:,g}): {result['video']}")
    return "\n".join(lines)


def _format_estimates(estimates: dict[str, dict[str, Any]]) -> list[str]:
    width = max(map(len, estimates))
    return [f"  {name:<{width}}  {_format_estimate(value)}" for name, value in estimates.items()]


def _format_estimate(estimate: dict[str, Any]) -> str:
    mean = f"{_format_number(estimate['mean']):>10}"
    if not estimate["interval"]:
        return mean
    low, high, std = map(_format_number, [*estimate["interval"], estimate["sd"]])
    return f"{mean}  (95% interval {low} to {high}, SD {std})"


def _format_number(value: float) -> str:
    return f"{value:.3g}" if 0 < abs(value) < 0.1 else f"{value:,.2f}"


def _require_integer(name: str, value: object, min_value: int) -> None:
    require(
        type(value) is int and min_value <= value < 2**63,
        f"{name} must be an integer from {min_value} to 2**63 - 1, not {value!r}.",
    )


@contextmanager
def _make_deterministic(seed: int) -> Iterator[None]:
    """Seed PyTorch, and use one thread as rollout actors do: the thread count affects rounding."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(thread_count)


@contextmanager
def _show_progress(total_episodes: int) -> Iterator[Callable[[int, int], None]]:
    """Draw a progress bar on stderr, so that stdout can hold only JSON."""
    console = Console(stderr=True)
    text = TextColumn("{task.completed}/{task.total} episodes, {task.fields[steps]:,} steps")
    with Progress(
        BarColumn(),
        text,
        console=console,
        transient=True,
        refresh_per_second=2,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task("", total=total_episodes, steps=0)
        yield lambda episode_count, steps: bar.update(
            task, advance=episode_count, steps=bar.tasks[0].fields["steps"] + steps
        )
