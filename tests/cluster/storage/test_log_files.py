"""Truncating and merging JSON Lines logs."""

import pytest
from synthetic_runs import encode_lines

from cluster.storage.file_store import FileStore
from cluster.storage.log_files import merge_logs, truncate_log


def test_truncate_log_moves_later_and_incomplete_lines_to_the_rewound_file(tmp_path):
    path = tmp_path / "metrics.jsonl"
    path.write_bytes(encode_lines("1a 2a 3a") + b'{"st')
    truncate_log(FileStore(str(tmp_path)), path.name, 5)
    assert path.read_bytes() == encode_lines("1a 2a 3a")
    truncate_log(FileStore(str(tmp_path)), path.name, 2)
    assert path.read_bytes() == encode_lines("1a 2a")
    assert (tmp_path / "metrics.jsonl.rewound").read_bytes() == b'{"st\n' + encode_lines("3a")


@pytest.mark.parametrize(
    ("primary", "secondary", "expected"),
    [
        ("", "1a 2a", "1a 2a"),
        ("1a 2a", "", "1a 2a"),
        ("1a 2a", "1a 2a 2b 3a", "1a 2a 2b 3a"),
        ("1a 3a", "1a 2a 3a", "1a 2a 3a"),
        ("3a 4a", "1a 2a", "1a 2a 3a 4a"),
        ("1a 2a 4a", "1a 2b 3b", "1a 2a 4a"),
    ],
)
def test_merge_logs_restores_missing_lines_without_mixing_histories(primary, secondary, expected):
    assert merge_logs(encode_lines(primary), encode_lines(secondary)) == encode_lines(expected)
