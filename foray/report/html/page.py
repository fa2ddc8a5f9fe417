"""Render a report's sections as one HTML page, with all files embedded."""

import base64
from datetime import timedelta
from typing import Any

import jinja2

from cluster.monitoring.records import SCORE_WINDOW_EPISODES
from foray.report.formatting import format_count, format_number, format_setting
from foray.report.html.notes import generate_notes
from foray.report.loading.settings import find_differing_names
from foray.report.output import GENERATOR_MARKER
from foray.report.plots.rendering import get_group_style
from foray.report.sections import ReportSection
from foray.report.statistics.comparison import MAX_GROUPS_FOR_ALL_PAIRS
from foray.report.statistics.estimators import MIN_SEEDS_FOR_VERDICT, SIGNIFICANCE_LEVEL


def render_page(
    sections: list[ReportSection],
    exports: dict[str, bytes],
    load_errors: list[str],
    *,
    has_explicit_threshold: bool,
) -> bytes:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("foray.report.html"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters: dict[str, Any] = {
        "encode_base64": lambda data: base64.b64encode(data).decode(),
        "format_count": format_count,
        "format_duration": lambda seconds: timedelta(seconds=round(seconds)),
        "format_number": format_number,
        "format_setting": format_setting,
    }
    templates.filters |= filters
    page = templates.get_template("page.html").render(
        sections=sections,
        exports=exports,
        load_errors=load_errors,
        has_explicit_threshold=has_explicit_threshold,
        generator_marker=GENERATOR_MARKER,
        score_window=SCORE_WINDOW_EPISODES,
        max_groups_for_all_pairs=MAX_GROUPS_FOR_ALL_PAIRS,
        min_seeds_for_verdict=MIN_SEEDS_FOR_VERDICT,
        significance_level=SIGNIFICANCE_LEVEL,
        infinity=float("inf"),
        find_differing_names=find_differing_names,
        generate_notes=generate_notes,
        get_group_style=get_group_style,
    )
    return page.encode(errors="backslashreplace")
