"""The generated API reference."""

import runpy

import griffe
import pytest

import foray
from foray.config.schema import FIELDS

from paths import REPOSITORY


@pytest.fixture(scope="module")
def generator():
    return runpy.run_path(str(REPOSITORY / "scripts" / "generate_api_docs.py"))


def test_api_page_is_current_and_complete(generator):
    page = (REPOSITORY / "docs" / "api.md").read_text(encoding="utf-8")
    assert page == generator["render_page"](), "Run `python scripts/generate_api_docs.py`."
    for name in foray.__all__:
        assert f"## `foray.{name}`" in page
    for name in FIELDS:
        assert f"| `{name}` |" in page


def test_google_style_sections_are_rendered_in_full(generator):
    docstring = """Train a run.

    Args:
        steps: An int | float,
            on two lines.

    Returns:
        summary: one key,
        and another.

    Raises:
        InputError: If `steps` is 0.

    Example:
        train(1)
    """
    function = griffe.Function("train", docstring=griffe.Docstring(docstring))
    assert list(generator["render_docstring"](function)) == [
        "Train a run.",
        "| Name | Description |\n|---|---|\n| `steps` | An int \\| float, on two lines. |",
        "**Returns:** summary: one key,\nand another.",
        "**Raises** `InputError`: If `steps` is 0.",
        "```text\ntrain(1)\n```",
    ]
