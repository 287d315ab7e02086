"""Runs a script, and prints how many of gloo's threads outlive it: threads_left.py SCRIPT [ARGUMENTS]"""

import runpy
import sys
from pathlib import Path

del sys.argv[0]
sys.path.insert(0, str(Path(sys.argv[0]).parent))
variables = runpy.run_path(sys.argv[0], run_name="__main__")  # kept, as a script's are until Python exits
names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
print("threads left:", sum("gloo" in name for name in names))
