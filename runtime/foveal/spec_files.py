"""Where a spec is stored: in ONNX metadata, and in a file beside each model."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from foveal import file_limits
from foveal.errors import FovealError
from foveal.files import SPEC_SUFFIX, StrPath, write_whole
from foveal.spec import ModelSpec

METADATA_KEY = "foveal.spec"


def spec_in_metadata(metadata: Mapping[str, str], model: StrPath) -> ModelSpec:
    if METADATA_KEY not in metadata:
        raise FovealError(f"{model} was not exported by Foveal. Make it with `foveal export`.")
    file_limits.SPEC.check(f"The spec in {model}", len(metadata[METADATA_KEY]))
    return ModelSpec.from_json(metadata[METADATA_KEY])


def write_spec_beside(model: StrPath, spec: ModelSpec) -> None:
    if Path(model).is_file():
        write_whole(f"{model}{SPEC_SUFFIX}", msgspec.json.format(spec.to_json()) + b"\n")


def find_spec(engine: Path, input_name: str) -> ModelSpec:
    """The spec in the engine's folder whose digest the engine's input carries, whatever its file name."""
    if not input_name.startswith("images_"):
        raise FovealError(
            f"{engine} was not built from a model that Foveal exported. "
            "Make one with `foveal export`, then `foveal build`."
        )
    for path in sorted(engine.parent.glob(f"*{SPEC_SUFFIX}")):
        with suppress(FovealError, OSError):
            spec = ModelSpec.from_json(file_limits.SPEC.read_text(path))
            if spec.input_name == input_name:
                return spec
    raise FovealError(
        f"No spec in {engine.resolve().parent} belongs to {engine.name}. Copy there, unedited, the "
        f"*{SPEC_SUFFIX} file that lies beside the ONNX file it was built from, or run `foveal build` again."
    )
