"""Runs ops-table.py on results with a failure."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).parents[1] / "ops-table.py"
RESULTS = """device,op,parameters,result,reason
Card0,MatMul,type=Q4_K tokens=1,ok,
Card0,MatMul,type=F16 tokens=1,failed,"row 0, column 1"
Card0,Rope,tokens=1,unsupported,too wide
"""


class OpsTable(unittest.TestCase):
    def test_what_did_not_pass_stands_out(self):
        with tempfile.TemporaryDirectory() as folder:
            results = Path(folder) / "card.csv"
            results.write_text(RESULTS)
            fewer = Path(folder) / "fewer.csv"
            fewer.write_text("".join(RESULTS.splitlines(keepends=True)[:2]))
            page = subprocess.check_output([sys.executable, SCRIPT, f"A card={results}", f"B={fewer}"], text=True)
        for line in [
            "| Op | A card | B |",
            "| MatMul | 1, **1 failed** | 1 |",
            "| Rope | 0, **1 unsupported** | skipped |",
            "| Q4_K | 1 | 1 |",
            "| all | 1, **1 failed**, **1 unsupported** | 1 |",
        ]:
            self.assertIn(line, page.splitlines())
