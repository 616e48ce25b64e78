"""The same as `foveal calibrate`."""

import sys

from foveal.cli import main

if __name__ == "__main__":
    sys.exit(main(["calibrate", *sys.argv[1:]]))
