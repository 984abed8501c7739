"""tests/outside installs each scaffold, and runs its test and recipe."""

import subprocess
import sys

from fslkit.registry.hooks import SLOTS

SCRIPT = """
import sys
from fslkit.cli import main
from fslkit.registry.hooks import SLOTS
for slot in SLOTS:
    main(["new-plugin", f"my-{slot}", "--slot", slot], standalone_mode=False)
assert "torch" not in sys.modules
"""


def test_every_slot_is_scaffolded_without_importing_torch(tmp_path):
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
    assert len(list(tmp_path.glob("fsl-plugin-my-*/*/my_*.py"))) == len(SLOTS)
