"""`fsl ablate --dry-run` checks the flags that a real run would use."""

import pytest

from helpers import fsl


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--jobs", "0"], "at least 1"),
        (["--gpus", "0.5"], "Add --ray"),
        (["--device", "tpu"], "no device 'tpu'"),
        (["--out", "."], "something other than a study"),
    ],
)
def test_dry_run_refuses_invalid_flags(tiny, flags, expected):
    result = fsl("ablate", tiny, "--vary", "train.episodes=1,2", "--dry-run", *flags)
    assert (result.exit_code, expected in result.stderr) == (1, True)
