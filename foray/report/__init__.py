"""`foray report`: one self-contained HTML page for a run, several runs or a sweep."""

import math
from collections.abc import Sequence
from pathlib import Path

from curiosity.core.errors import require
from foray.report.html.page import render_page
from foray.report.loading.discovery import find_runs
from foray.report.loading.grouping import group_runs
from foray.report.output import replace_exports, require_directory, require_replaceable, write_files
from foray.report.sections import collect_exports, make_sections
from foray.report.statistics.comparison import compare_groups
from foray.report.statistics.tables import TABLE_BUILDERS

__all__ = ["write_report"]


def write_report(
    directories: Sequence[str | Path],
    out: str | Path,
    *,
    threshold: float | None = None,
    figures: str | Path | None = None,
) -> None:
    """Write an HTML report on the runs in or under `directories`.

    Args:
        directories: Run directories, or directories that contain runs at any depth.
        out: Path of the HTML file.
        threshold: Score for the steps-to-threshold columns. Defaults to the midpoint between the
            runs' initial scores and the highest IQM.
        figures: Directory for each table as CSV, and each plot as PNG, PDF and SVG.

    Raises:
        InputError: If an argument is invalid or no run is readable. Nothing is written then.
    """
    page_path = Path(out).expanduser()
    export_directory = None if figures is None else Path(figures).expanduser()
    require(not isinstance(directories, str | Path), "directories must be a list of paths.")
    require(math.isfinite(threshold or 0), f"--threshold must be finite, got {threshold}.")
    require(
        page_path.suffix.lower() in (".html", ".htm"),
        f"--out must end in .html or .htm, got {out}.",
    )
    require_replaceable(page_path)
    if export_directory:
        require(export_directory != page_path, f"--out and --figures are both {page_path}.")
        require_directory(export_directory)

    runs, load_errors = find_runs(directories)
    sections = make_sections([compare_groups(results, threshold) for results in group_runs(runs)])
    exports = collect_exports(sections)
    page = render_page(sections, exports, load_errors, has_explicit_threshold=threshold is not None)
    if export_directory:
        replace_exports(export_directory, exports, [f"{name}.csv" for name in TABLE_BUILDERS])
    write_files({page_path: page})
