"""Runs compare-speed.py against stand-ins that report fixed speeds."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).parents[1] / "compare-speed.py"
STAND_IN = """#!/bin/sh
echo "$(basename "$0")" >> "$(dirname "$0")/order"
round=$(grep -c "$(basename "$0")" "$(dirname "$0")/order")
echo '[note] not JSON'
echo '[{"n_prompt": 512, "n_gen": 0, "avg_ts": '$((SPEED * round * round))'}]'
"""
BROKEN = "#!/bin/sh\necho 'error: failed to load model' >&2\nexit 1\n"


class CompareSpeed(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (self.folder / "m.gguf").write_bytes(bytes(1024))
        speeds = {"ours": 30, "slow": 10, "fast": 20}
        scripts = {name: STAND_IN.replace("SPEED", str(speed)) for name, speed in speeds.items()}
        for name, text in (scripts | {"broken": BROKEN}).items():
            (self.folder / name).write_text(text)
            (self.folder / name).chmod(0o755)

    def compare(self, ours: str, *peers: str) -> subprocess.CompletedProcess[str]:
        command = [sys.executable, str(SCRIPT), f"./{ours}", "-m", "m.gguf", *(f"--peer={p}=./{p}" for p in peers)]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)

    def test_medians_and_ratio_to_the_fastest_peer(self) -> None:
        row = "| pp512 | 120.00 (30.00 to 270.00) | 40.00 (10.00 to 90.00) | 80.00 (20.00 to 180.00) | 1.50 |"
        self.assertIn(row, self.compare("ours", "slow", "fast").stdout)

    def test_programs_take_turns_to_go_first(self) -> None:
        self.compare("ours", "slow")
        self.assertEqual((self.folder / "order").read_text().split(), ["ours", "slow", "slow", "ours", "ours", "slow"])

    def test_a_peer_that_cannot_load_is_shown_with_its_reason(self) -> None:
        result = self.compare("ours", "broken", "slow")
        self.assertIn("| cannot run | 40.00 (10.00 to 90.00) | 3.00 |", result.stdout)
        self.assertIn("failed to load model", result.stdout)
        self.assertEqual(result.returncode, 0)

    def test_our_own_failure_fails_the_script(self) -> None:
        self.assertEqual(self.compare("broken", "slow").returncode, 1)
