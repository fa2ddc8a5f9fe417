"""Read metrics.jsonl and episodes.jsonl, which a run may still be writing."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import from_json

from foray.report.loading.series import Series, make_spaced_indices

# Parsing every line of a long log would dominate a report's run time without changing its plots.
MAX_METRIC_LINES = 5_000
# Parsed records take many times the memory of their columns.
LINES_PER_BATCH = 1_000
_NUMERIC_TYPES = {int, float, bool}

Record = dict[str, Any]


@dataclass(frozen=True)
class LogTable:
    """The numeric fields of a JSON Lines log as columns, sorted by step."""

    columns: dict[str, np.ndarray]
    """[N] each, with NaN where a line lacks the field. "step" is always present."""
    line_indices: np.ndarray
    """[N] index of each row's line in the file."""
    line_count: int
    corrupt_line_count: int
    non_finite_names: list[str]
    """The fields that are NaN or infinite in some line."""

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns.get(name, np.full(len(self.line_indices), np.nan))

    def get_series(self, name: str) -> Series:
        return Series(self["step"], self[name]).drop_non_finite()


def read_complete_lines(path: Path) -> list[bytes]:
    """Read all lines except a last one without a newline, which is still being written."""
    if not path.exists():
        return []
    with path.open("rb", buffering=2**20) as file:
        lines = file.readlines()
    return lines if lines and lines[-1].endswith(b"\n") else lines[:-1]


def parse_records(lines: Iterable[bytes]) -> list[Record]:
    """Return one record per line. A corrupt line gives an empty record."""
    records = []
    for line in lines:
        try:
            record = from_json(line)
        except ValueError:
            record = None
        records.append(record if isinstance(record, dict) else {})
    return records


def read_log(path: Path, max_lines: int | None = None) -> LogTable:
    """Read every line of a log, or at most `max_lines` evenly spaced ones."""
    lines = read_complete_lines(path)
    line_indices = make_spaced_indices(len(lines), max_lines or len(lines))
    row_count = len(line_indices)
    columns = {"step": np.full(row_count, np.nan)}
    non_finite_names = set()
    for start in range(0, row_count, LINES_PER_BATCH):
        batch = slice(start, start + LINES_PER_BATCH)
        records = parse_records(map(lines.__getitem__, line_indices[batch].tolist()))
        for name in dict.fromkeys(chain.from_iterable(records)):
            if (values := _extract_numeric_values(records, name)) is not None:
                if name not in columns:
                    columns[name] = np.full(row_count, np.nan)
                columns[name][batch] = values
                non_finite_count = np.count_nonzero(~np.isfinite(columns[name][batch]))
                if non_finite_count and non_finite_count > values.count(None):
                    non_finite_names.add(name)
    valid_rows = np.flatnonzero(np.isfinite(columns["step"]))
    order = valid_rows[np.argsort(columns["step"][valid_rows], kind="stable")]
    return LogTable(
        columns={name: values[order] for name, values in columns.items()},
        line_indices=line_indices[order],
        line_count=len(lines),
        corrupt_line_count=row_count - len(valid_rows),
        non_finite_names=sorted(non_finite_names),
    )


def _extract_numeric_values(records: list[Record], name: str) -> list[Any] | None:
    """Return the field `name` of each record, with None for a non-number, or None if all are."""
    values = [record.get(name) for record in records]
    types = set(map(type, values))
    if not types & _NUMERIC_TYPES:
        return None
    if types <= _NUMERIC_TYPES:
        return values
    return [value if type(value) in _NUMERIC_TYPES else None for value in values]
