"""Writes the benchmark's models at their tiny size, and runs them. Needs the debug binary, or GUANACO."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np

TOOLS = Path(__file__).parents[1]
PROGRAM = os.environ.get("GUANACO", TOOLS.parent / "target/debug/guanaco")
WEIGHT_TYPES = {
    "deltanet-Q8_0": {"F32", "Q8_0"},
    "bolt-slice": {"F32", "Q8_0", "IQ2_XXS", "NVFP4"},
    "qwen4exp-cut": {"F32", "Q8_0", "Q4_K", "Q5_0", "Q6_K"},
    "deepseek2-cut": {"F32", "Q4_K", "Q5_0", "Q6_K"},
    "lfm2moe-cut": {"F32", "Q4_K", "Q5_0", "Q6_K"},
}
VOCAB_SIZE = 320


class MakeSpeedModels(unittest.TestCase):
    folder: Path

    @classmethod
    def setUpClass(cls) -> None:
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        command = [sys.executable, str(TOOLS / "make-speed-models.py"), "--tiny", str(cls.folder)]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)

    def guanaco(self, command: str, model: str, *flags: str) -> str:
        words = [str(PROGRAM), command, "-m", f"{model}.gguf", *flags]
        result = subprocess.run(words, cwd=self.folder, capture_output=True, text=True, check=False)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertNotIn("warning", result.stderr)
        return result.stdout

    def test_each_model_has_its_weight_types(self) -> None:
        for model, types in WEIGHT_TYPES.items():
            tensors = json.loads(self.guanaco("inspect", model, "--json"))["tensors"]
            self.assertEqual({tensor["type"] for tensor in tensors}, types)

    def test_any_byte_has_a_token(self) -> None:
        text = "a b\té!!"
        ids = json.loads(self.guanaco("tokenize", "bolt-slice", "--ids", "--no-bos", "-p", text))
        # Of these pairs of bytes, the tiny vocabulary merges only "!!".
        self.assertEqual(len(set(ids)), len(text.encode()) - 1)

    def test_logits_neither_vanish_nor_overflow(self) -> None:
        (self.folder / "ids.json").write_text(json.dumps(list(range(0, VOCAB_SIZE, 8))))
        for model in WEIGHT_TYPES:
            self.guanaco("logits", model, "-dev", "CPU", "--tokens", "ids.json", "-o", "logits.f32")
            logits = np.fromfile(self.folder / "logits.f32", "<f4").reshape(-1, VOCAB_SIZE)
            self.assertEqual(len(logits), VOCAB_SIZE // 8)
            np.testing.assert_allclose(logits.std(axis=1), 1.0, atol=0.3, err_msg=model)
