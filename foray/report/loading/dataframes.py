"""The logs of one or more runs as pandas DataFrames."""

import warnings
from collections.abc import Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import pandas as pd

from foray.report.formatting import format_setting
from foray.report.loading.discovery import find_runs
from foray.report.loading.grouping import group_runs
from foray.report.loading.logs import LINES_PER_BATCH, parse_records, read_complete_lines
from foray.report.loading.run_results import EPISODES_LOG, METRICS_LOG
from foray.report.loading.settings import find_differing_names


def read_metrics(directories: str | Path | Sequence[str | Path]) -> pd.DataFrame:
    """Read every line of the runs' metrics.jsonl. The runs may still be training.

    Args:
        directories: One or more run directories, or directories that contain runs at any depth.

    Returns:
        One row per line. The columns are `run`, `env`, `group`, `seed`, each setting that differs
        between the groups, and the logged fields, which are NaN where a line lacks them.

    Raises:
        InputError: A directory does not exist or contains no run, or no run is readable.
    """
    return _read_logs(directories, METRICS_LOG, ["step", "seconds", "score"])


def read_episodes(directories: str | Path | Sequence[str | Path]) -> pd.DataFrame:
    """Read every line of the runs' episodes.jsonl. The runs may still be training.

    Args:
        directories: One or more run directories, or directories that contain runs at any depth.

    Returns:
        One row per episode, with the columns that `read_metrics` describes. `explorer` is true for
        an episode of an explorer environment, which a run's score excludes.

    Raises:
        InputError: A directory does not exist or contains no run, or no run is readable.
    """
    episodes = _read_logs(directories, EPISODES_LOG, ["step", "score", "length", "explorer"])
    return episodes.assign(explorer=episodes["explorer"].eq(1))


def _read_logs(
    directories: str | Path | Sequence[str | Path], log_name: str, required_columns: list[str]
) -> pd.DataFrame:
    runs, messages = find_runs(
        [directories] if isinstance(directories, str | Path) else directories
    )
    groups = [group for env_results in group_runs(runs) for group in env_results.groups]
    setting_names = find_differing_names([group.settings for group in groups])
    key_columns = list(dict.fromkeys(["run", "env", "group", "seed", *setting_names]))
    tables = []
    for group in groups:
        settings = {name: _make_cell(group.settings.get(name)) for name in key_columns}
        for run in group.runs:
            keys = settings | {"run": run.name, "group": group.label, "seed": run.settings["seed"]}
            corrupt_line_count = 0
            lines = read_complete_lines(run.path / log_name)
            for batch in batched(lines, LINES_PER_BATCH, strict=False):
                records = [record for record in parse_records(batch) if "step" in record]
                corrupt_line_count += len(batch) - len(records)
                if records:
                    logged = pd.DataFrame(records).rename(columns={n: f"logged_{n}" for n in keys})
                    tables.append(pd.DataFrame(keys, logged.index).join(logged))
            if corrupt_line_count:
                messages.append(
                    f"Corrupt lines skipped in {run.name}/{log_name}: {corrupt_line_count:,}."
                )
    for message in messages:
        warnings.warn(message, stacklevel=3)
    table = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
    columns = dict.fromkeys([*key_columns, *required_columns, *table.columns])
    # A column that mixes null or missing values with numbers or Booleans has the dtype `object`.
    return table.reindex(columns=list(columns)).apply(_convert_numeric_column)


def _make_cell(value: Any) -> Any:
    """Format a list or a dict as text, since `groupby` needs hashable values."""
    return format_setting(value) if isinstance(value, list | dict) else value


def _convert_numeric_column(column: pd.Series) -> pd.Series:
    if column.dtype == object and set(map(type, column.dropna())) <= {bool, int, float}:
        return column.astype(float)
    return column
