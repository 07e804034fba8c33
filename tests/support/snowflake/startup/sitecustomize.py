"""Python runs this at start-up when its folder is on PYTHONPATH."""

import runpy
from pathlib import Path

runpy.run_path(str(Path(__file__).resolve().parents[1] / "redirect.py"))["redirect_on_import"]()
