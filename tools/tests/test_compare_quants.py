"""Runs compare-quants.py against a stand-in whose files and figures depend on the type."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

SCRIPT = Path(__file__).parents[1] / "compare-quants.py"
STAND_IN = """#!/bin/sh
case "$*" in
    quantize*Q8_0) head -c 800000 /dev/zero > "$3" ;;
    quantize*) head -c 400000 /dev/zero > "$3" ;;
    *Q8_0.gguf*) kld=0.002 ;;
    *) kld=0.2 ;;
esac
printf 'Mean PPL(Q)    :  9.5 ±  0.1\\nMean    KLD:  %s ±  0.001\\nSame top p: 90.0 ± 1.0 %%\\n' "$kld"
"""


class CompareQuants(unittest.TestCase):
    def test_the_table_and_the_plot_show_each_type(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            stand_in, plot = Path(folder, "guanaco"), Path(folder, "plot.svg")
            stand_in.write_text(STAND_IN)
            stand_in.chmod(0o755)
            flags = ["-m", "m.gguf", "-f", "t.txt", "--types", "Q8_0,Q4_0", "--work", folder, "--plot", str(plot)]
            done = subprocess.run([sys.executable, SCRIPT, stand_in, *flags], capture_output=True, text=True)
            self.assertEqual(
                done.stdout.splitlines()[2:],
                ["| Q8_0 | 0.8 | 0.0020 ± 0.0010 | 90.0% | 9.50 |", "| Q4_0 | 0.4 | 0.2000 ± 0.0010 | 90.0% | 9.50 |"],
                done.stderr,
            )
            large, small, _legend = ElementTree.parse(plot).findall("{*}circle")
            for axis in ("cx", "cy"):
                self.assertGreater(float(large.attrib[axis]), float(small.attrib[axis]))
