"""Tells apart the failures of the libraries that read and run a source model."""

from collections.abc import Iterator
from contextlib import contextmanager

from foveal.errors import FovealError, raise_if_out_of_memory


def pass_on_memory_error(error: Exception, name: object) -> None:
    """Call this before blaming a file for `error`."""
    if isinstance(error, MemoryError):
        raise error
    raise_if_out_of_memory(error, name)


@contextmanager
def running_source(failure: str) -> Iterator[None]:
    """Around a model's own code, which can raise anything. `failure` begins the message."""
    try:
        yield
    except FovealError:
        raise
    except Exception as error:
        pass_on_memory_error(error, "the model")
        raise FovealError(
            f"{failure} ({type(error).__name__}: {error}). Try the --size that it was trained at. "
            "If it has code of its own, give that with --repository."
        ) from error
