"""`python -m iflow_sync`, which is the same as `iflow-sync`."""

import sys

from ._cli import main

if __name__ == "__main__":
    sys.exit(main())
