"""A run's time holds no loading of libraries, which only a process's first run would pay for."""

import subprocess
import sys

from support import ROOT

# Each of these imports puts the clock forward by an hour. Only a new process has yet to make them.
PROGRAM = """
import sys, time
from support import MemoryJournal, tiny_loop

waiting, clock = {"torch._dynamo", "scipy.optimize", "sklearn", "torchvision"}, time.perf_counter
time.perf_counter = lambda: clock() + 3600 * len(waiting & sys.modules.keys())
for method in ("ce", "probe", "disc", "dividemix"):
    curves = tiny_loop(method=method, epochs=3, augment={"pad": 1}).run(MemoryJournal()).curves
    assert all(0 < row["seconds"] < 3600 for row in curves), method
assert waiting <= sys.modules.keys()
"""


def test_a_first_run_s_time_leaves_out_its_imports():
    ended = subprocess.run(
        [sys.executable, "-c", PROGRAM], cwd=ROOT / "tests", capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stderr
