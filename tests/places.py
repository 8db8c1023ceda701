"""Where the tests' files are."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
CASES, FORMATS = ROOT / "tests" / "cases", ROOT / "tests" / "formats"
