"""Unify `init_from` values, so that seeds with their own pretrained runs form one group."""

import os
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

from cluster.storage.run_directory import RunDirectory
from curiosity.core.errors import InputError
from foray.report.loading.run_results import RunResults
from foray.report.loading.settings import parse_run_settings, select_learning_settings

_MAX_SOURCE_DEPTH = 8


def generalize_sources(runs: list[RunResults]) -> list[RunResults]:
    """Give one `init_from` label to sources that differ only in their seeds."""
    source_keys, paths_by_key = {}, defaultdict(set)
    for run in runs:
        if path := run.settings["init_from"]:
            source_keys[run] = _make_source_key(str(path), run.settings["seed"])
            paths_by_key[source_keys[run]].add(str(path))
    labels = {key: _make_path_pattern(sorted(paths)) for key, paths in paths_by_key.items()}
    if len(set(labels.values())) < len(labels):
        labels = {key: " or ".join(sorted(paths)) for key, paths in paths_by_key.items()}
    return [
        replace(run, settings=run.settings | {"init_from": labels[source_keys[run]]})
        if run in source_keys
        else run
        for run in runs
    ]


def _make_source_key(path: str, seed: object, depth: int = 0) -> str:
    """Return the source's settings and steps or, if it is unreadable, its path without the seed."""
    with suppress(InputError, OSError):
        directory = RunDirectory(path)
        saved = parse_run_settings(directory.require_run().trained_config, directory.config_path)
        settings = select_learning_settings(saved) | {"steps": saved["steps"]}
        if saved["init_from"] and depth < _MAX_SOURCE_DEPTH:
            source = str(saved["init_from"])
            settings["init_from"] = _make_source_key(source, saved["seed"], depth + 1)
        return repr(sorted(settings.items(), key=str))
    return re.sub(rf"seed[=_-]?\d+|(?<=[/_-]){re.escape(str(seed))}/?$", "*", path)


def _make_path_pattern(paths: list[str]) -> str:
    if len(paths) == 1:
        return paths[0]
    prefix = os.path.commonprefix(paths)  # noqa: RUF071
    suffix = os.path.commonprefix([path[len(prefix) :][::-1] for path in paths])[::-1]  # noqa: RUF071
    return f"{prefix}*{suffix}"
