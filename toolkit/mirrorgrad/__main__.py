"""`python -m mirrorgrad`."""

import sys

from mirrorgrad.cli import main

if __name__ == "__main__":
    sys.exit(main())
