"""Runs a command, and prints its duration in seconds and its peak memory in MB."""

import subprocess
import sys
import time

start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
seconds, peak = time.perf_counter() - start, 0.0
if sys.platform != "win32":
    import resource

    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
print(seconds, peak)
