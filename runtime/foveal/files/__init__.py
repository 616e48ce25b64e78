"""Where files go, and writing them whole or not at all."""

from foveal.files.cache import cache_folder
from foveal.files.writing import SPEC_SUFFIX, StrPath, check_output, replacing, write_whole

__all__ = ["SPEC_SUFFIX", "StrPath", "cache_folder", "check_output", "replacing", "write_whole"]
