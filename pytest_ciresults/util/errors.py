"""The exception that stands for bad input."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


class CiResultsError(Exception):
    """Input that cannot be used. The message gives the cause and the next step."""


class NoDeviceError(CiResultsError):
    """A host lacks the devices that were asked for. Another may have them."""


@contextmanager
def usage_errors(kind: type[Exception]) -> Iterator[None]:
    """Raise ``kind`` in place of our own error, for a caller that shows it without a traceback."""
    try:
        yield
    except CiResultsError as error:
        raise kind(str(error)) from error
