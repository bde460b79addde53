import argparse
import importlib
import logging
import os
import platform

SECTIONS = ("peers", "features", "agents")

parser = argparse.ArgumentParser("python -m tests.benchmarks")
parser.add_argument("sections", nargs="*", help=f"some of {', '.join(SECTIONS)}; all by default")
parser.add_argument("--repeats", type=int, default=5, help="each figure is the median of this many")
arguments = parser.parse_args()
print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores,", end=" ")
print(f"Python {platform.python_version()}")
logging.disable()  # iflow-cli-sdk turns logging on for everyone, and would pay for its lines
for section in arguments.sections or SECTIONS:
    importlib.import_module(f"{__package__}.{section}").main(arguments.repeats)
