"""Meets oversized and over-nested input under a cap on memory: `python -m tests.stress.limits`.

The arguments are the options of `Client` as JSON. It prints the answer, or the error.
"""

import json
import logging
import resource
import sys

from iflow_sync import Client, IFlowError

CAP = 1 << 30

if __name__ == "__main__":
    logging.disable()  # a skip is logged, and only a crash may write to stderr
    resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP))
    for options, output in json.loads(sys.argv[1]):
        try:
            with Client(**options, idle_timeout=20) as client:
                print(client.chat("Go", output=list if output else None))
        except IFlowError as error:
            print(f"{type(error).__name__}: {error}"[:300].replace("\n", " "))
