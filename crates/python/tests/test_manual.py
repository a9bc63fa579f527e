"""The samples in the README and the docs, and in those of the last release if `ULNA_RELEASED_DOCS` names a copy."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import archive
import pytest

ROOT = Path(__file__).parents[3]
FOLDERS = [ROOT, Path(os.environ.get("ULNA_RELEASED_DOCS", ROOT))]
PAGES = [page for folder in FOLDERS for page in [folder / "README.md", *folder.glob("docs/*.md")]]
SAMPLES = sorted(
    {sample for page in PAGES for sample in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)}
)
SPLIT = archive.read(archive.ONNX_PATH)["Split/float32"]
GIVEN = f"""
import numpy
try:
    from ai_edge_litert.interpreter import Interpreter, load_delegate
except ImportError:
    from tflite_runtime.interpreter import Interpreter, load_delegate
picture, array = numpy.zeros((1, 28, 28, 1), "i1"), numpy.zeros({SPLIT.runs[0].inputs[0].shape}, "f4")
"""


def test_there_are_samples():
    assert len(SAMPLES) > 5


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_sample_runs(sample, tmp_path):
    for name in ("digits.tflite", "model.tflite"):
        shutil.copy(ROOT / "crates/cli/sample/digits.tflite", tmp_path / name)
    (tmp_path / "model.onnx").write_bytes(SPLIT.model)
    libraries = Path(os.environ.get("ULNA_DELEGATE", "target/release/libulna_delegate.so")).resolve().parent
    environment = {**os.environ, "LD_LIBRARY_PATH": str(libraries)}
    done = subprocess.run(
        [sys.executable, "-c", GIVEN + sample], cwd=tmp_path, env=environment, capture_output=True, check=False
    )
    assert done.returncode == 0, done.stderr.decode()
