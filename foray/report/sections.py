"""Build each environment's tables and plots, and name the files that they are exported to."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from foray.report.plots.coverage import plot_coverage
from foray.report.plots.metrics import plot_metrics
from foray.report.plots.rendering import RenderedPlot, use_paper_style
from foray.report.plots.scores import plot_iqms, plot_learning_curves
from foray.report.plots.utilization import plot_utilization
from foray.report.statistics.comparison import Comparison
from foray.report.statistics.tables import TABLE_BUILDERS, Row, encode_csv


@dataclass(frozen=True)
class ReportSection:
    """The tables and plots of one environment."""

    slug: str
    """Safe in a file name and in a URL fragment."""
    comparison: Comparison
    tables: dict[str, list[Row]]
    plots: list[RenderedPlot]


def make_sections(comparisons: list[Comparison]) -> list[ReportSection]:
    sections: list[ReportSection] = []
    for comparison in comparisons:
        title = comparison.env_results.title
        slug = re.sub(r"[^A-Za-z0-9]+", "-", title)[:80].strip("-") or "game"
        # Some file systems are case-insensitive.
        while slug.lower() in (section.slug.lower() for section in sections):
            slug += f"-{len(sections) + 1}"
        tables = {name: list(make_rows(comparison)) for name, make_rows in TABLE_BUILDERS.items()}
        with use_paper_style():
            sections.append(ReportSection(slug, comparison, tables, list(_make_plots(comparison))))
    return sections


def _make_plots(comparison: Comparison) -> Iterator[RenderedPlot]:
    yield from plot_learning_curves(comparison.env_results)
    yield from plot_iqms(comparison)
    yield from plot_coverage(comparison.env_results)
    yield from plot_metrics(comparison.env_results)
    yield from plot_utilization(comparison.env_results)


def collect_exports(sections: list[ReportSection]) -> dict[str, bytes]:
    """Return the content of each CSV, PNG, PDF and SVG file, by file name."""
    files = {}
    for name in TABLE_BUILDERS:
        if rows := [row for section in sections for row in section.tables[name]]:
            files[f"{name}.csv"] = encode_csv(rows)
    for section in sections:
        for plot in section.plots:
            stem = f"{section.slug}-{plot.name}"
            files |= {f"{stem}.png": plot.png, f"{stem}.pdf": plot.pdf, f"{stem}.svg": plot.svg}
    return files
