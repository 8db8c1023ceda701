"""Run one with `python -m benchmarks.NAME` from the repository's root, on an otherwise idle machine."""

import os
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
FIXTURES = Path(os.environ.get("FAIRSEQ_EXT_FIXTURES", ROOT.parent / "shared")).resolve()
BIN = Path(sys.executable).parent

sys.path.insert(0, str(ROOT / "tests"))  # they prepare the real data as the tests do
