"""The same as `foveal run`."""

import sys

from foveal.cli import main

if __name__ == "__main__":
    sys.exit(main(["run", *sys.argv[1:]]))
