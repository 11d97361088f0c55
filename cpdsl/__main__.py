"""`python -m cpdsl`."""

import sys

from cpdsl.cli import main

if __name__ == "__main__":  # cluster workers import this module again
    sys.exit(main())
