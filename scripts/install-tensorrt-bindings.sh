#!/usr/bin/env bash
# Puts TensorRT's Python bindings alone in the given environment's folder. The tests check Foveal's calls
# against them. A version that has no wheel for this Python is left out, and its test skips.
set -euo pipefail
for version in 10.3.0 11.4.0.106; do
    [[ -d $1/tensorrt-$version ]] ||
        "$1/bin/pip" install --quiet --no-deps --target "$1/tensorrt-$version" "tensorrt-cu12-bindings==$version" ||
        [[ -z ${CI:-} ]]
done
