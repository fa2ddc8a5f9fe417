"""The checksums and the header of a checkpoint file."""

import pytest
from synthetic_runs import make_checkpoint

from cluster.storage.checkpoint_format import (
    CorruptCheckpointError,
    decode_header,
    encode_checkpoint,
)
from cluster.storage.migrations import FORMAT


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *[("env-1", f"env-{index}") for index in range(2, 6)],
        ('"identity"', '"identitY"'),
        ('"header_sha256"', '"header_sha257"'),
        (f'"format":"{FORMAT}"', '"format":"0"'),
    ],
)
def test_a_changed_header_is_corrupt(old, new):
    data = encode_checkpoint(make_checkpoint(1))
    assert decode_header(data, "file").identity.env == {"id": "env-1"}
    with pytest.raises(CorruptCheckpointError):
        decode_header(data.replace(old.encode(), new.encode()), "file")
