"""Finding run directories, and loading their logs."""

from foray.report.loading.discovery import find_runs


def test_fetch_backups_are_skipped(tmp_path, write_run):
    for name in ("run", ".replaced/1/run", ".incoming/run"):
        write_run(tmp_path / name, [1] * 10)
    assert [run.name for run in find_runs([tmp_path])[0]] == ["run"]


def test_incomplete_last_line_is_ignored(tmp_path, write_run, build_tables):
    write_run(tmp_path / "run", [1] * 100, status="running")
    expected = repr(build_tables(tmp_path))
    for name, partial_line in (
        ("metrics", '{"step": 1100, "seco'),
        ("episodes", '{"step": 5, "score": 9'),
    ):
        with (tmp_path / "run" / f"{name}.jsonl").open("a") as log:
            log.write(partial_line)
    assert repr(build_tables(tmp_path)) == expected
    assert find_runs([tmp_path])[0][0].warnings == []
