"""Text formats shared by labels, plots and the HTML page."""

import json
import math
from typing import Any


def format_setting(value: Any) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, list):
        return f"[{', '.join(map(format_setting, value))}]"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def format_number(value: float | None) -> str:
    """Format with four significant digits, or with all integer digits if there are more."""
    if value is None or math.isnan(value):
        return "–"
    return (f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}").replace("-", "−", value < 0)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
