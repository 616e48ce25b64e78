"""The same as `foveal export`."""

import sys

from foveal.cli import main

if __name__ == "__main__":
    sys.exit(main(["export", *sys.argv[1:]]))
