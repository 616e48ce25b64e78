"""Reads a PyTorch or safetensors file."""

import pickle
import sys
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from foveal import file_limits
from foveal.errors import FovealError
from foveal.files import StrPath
from foveal_export.options import Options
from foveal_export.torch_files.ultralytics_import import import_ultralytics

_SAFETENSORS_HEADER = 8  # A length, then JSON.
_BLOCK = 2**20


class StandIn:
    """Replaces a class or function that a pickle names: it keeps what it is given, and does nothing."""

    pickled_name = ""
    arguments: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *arguments: Any) -> "StandIn":
        instance = super().__new__(cls)
        instance.arguments = arguments
        return instance

    def __setstate__(self, state: Any) -> None:
        self.state = state


def class_name(value: object) -> str:
    """The full name of the class that an object has, or had when it was saved."""
    kind = type(value)
    return value.pickled_name if isinstance(value, StandIn) else f"{kind.__module__}.{kind.__qualname__}"


def attributes(value: object) -> dict[Any, Any]:
    """What a dict, module or stand-in holds, by name, with a module's children among them."""
    state = value.state if isinstance(value, StandIn) else getattr(value, "__dict__", None)
    held = value if isinstance(value, dict) else state if isinstance(state, dict) else {}
    children = held.get("_modules")
    return {**children, **held} if isinstance(children, dict) else held


def read(path: Path, options: Options) -> Any:
    """The file's content. Unless it is trusted, all but tensors and containers are stand-ins."""
    file_limits.CHECKPOINT.check(path, path.stat().st_size)
    with path.open("rb") as file:
        is_safetensors = file.read(_SAFETENSORS_HEADER + 2)[_SAFETENSORS_HEADER:] == b'{"'
    trusted = options.trust or options.repository is not None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if is_safetensors:
                return load_file(path)
            if zipfile.is_zipfile(path):
                _check_archive(path)
            return _read_trusted(path, options.repository) if trusted else _read_inert(path)
    except (FovealError, MemoryError):
        raise
    except Exception as error:  # A damaged pickle can raise anything.
        if trusted and isinstance(error, ImportError | AttributeError):
            raise FovealError(f"{path} needs code that was not found: {error}. Set --repository.") from error
        if not trusted and isinstance(error, pickle.UnpicklingError) and zipfile.is_zipfile(path):
            raise FovealError(
                f"{path} cannot be read without running code from it. If you trust its maker, pass --trust."
            ) from error
        raise FovealError(
            f"{path} is not a PyTorch, safetensors, Darknet or ONNX model, or is cut short. Copy it again."
            + ("" if trusted else " A whole model saved by PyTorch before 1.6 needs --trust.")
        ) from error


def _check_archive(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        if any(member.filename.endswith("/constants.pkl") for member in members):
            raise FovealError(f"{path} is a TorchScript archive. Export from the checkpoint it was made of.")
        file_limits.CHECKPOINT.check(f"{path}, unpacked,", sum(member.file_size for member in members))
        # PyTorch writes checksums, unless it is told not to, but loads damaged weights without a word.
        for member in filter(lambda member: member.CRC, members):
            try:
                with archive.open(member) as file:
                    while file.read(_BLOCK):
                        pass
            except zipfile.BadZipFile as error:
                raise FovealError(f"{path} is damaged: {error}. Copy it again.") from error


def _read_inert(path: Path) -> Any:
    names = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
    stand_ins: list[Any] = [
        (_plain_dict if name == "collections.defaultdict" else _stand_in(name), name) for name in names
    ]
    with torch.serialization.safe_globals(stand_ins):
        return torch.load(path, map_location="cpu", weights_only=True)


def _stand_in(name: str) -> type:
    return type("StandIn", (StandIn,), {"pickled_name": name})


def _plain_dict(*_: Any) -> dict[Any, Any]:
    """torch sets items on plain dicts only."""
    return {}


def _read_trusted(path: Path, repository: StrPath | None) -> Any:
    if repository is not None and not Path(repository).is_dir():
        raise FovealError(f"--repository {repository} is not a folder.")
    # The pickle, or a YOLOv5 repository, may import Ultralytics, and would not do so quietly.
    import_ultralytics(optional=True)
    if repository is None:
        return torch.load(path, map_location="cpu", weights_only=False)
    with _importing_from(Path(repository).resolve()):
        return torch.load(path, map_location="cpu", weights_only=False)


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Its modules are forgotten afterwards, because every YOLOv5 fork calls them `models` and `utils`."""
    known = set(sys.modules)
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        for name in set(sys.modules) - known:
            package = folder / name.partition(".")[0]
            if package.is_dir() or package.with_suffix(".py").is_file():
                del sys.modules[name]
