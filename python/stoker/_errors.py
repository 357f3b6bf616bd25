"""An exception for each status that is not a result."""

from __future__ import annotations

import re
import threading
from typing import ClassVar

from . import _abi as abi


class Error(RuntimeError):
    """Any failure of the library. Its text is the library's message, and `status` the C API's number."""

    status: ClassVar[int] = abi.E_INTERNAL


class Timeout(Error, TimeoutError):
    """The deadline passed. Nothing was changed, and the call can be repeated."""

    status = abi.TIMEOUT


class Closed(Error):
    """The object was shut down, or closed during the wait."""

    status = abi.CLOSED


class ArgumentError(Error, ValueError):
    """An argument makes no sense."""

    status = abi.E_ARGUMENT


class HandleError(Error):
    """The object has been closed."""

    status = abi.E_HANDLE


class ExistsError(Error):
    """The name or role is already taken."""

    status = abi.E_EXISTS


class NotFoundError(Error, LookupError):
    """Nothing has that name."""

    status = abi.E_NOT_FOUND


class StateError(Error):
    """The call is not allowed in the object's present state."""

    status = abi.E_STATE


class LimitError(Error):
    """A size or count is above a limit."""

    status = abi.E_LIMIT


class OutOfMemoryError(Error, MemoryError):
    """There is not enough host or device memory."""

    status = abi.E_MEMORY


class IoError(Error, OSError):
    """A file, socket or other call to the operating system failed."""

    status = abi.E_IO


class DeviceError(Error):
    """A device or its driver reported a failure."""

    status = abi.E_DEVICE


class UnavailableError(Error):
    """A driver, library or service that is needed is not there."""

    status = abi.E_UNAVAILABLE


class UnsupportedError(Error):
    """This build, version or device cannot do what was asked."""

    status = abi.E_UNSUPPORTED


class CompileError(Error):
    """A compiler failed."""

    status = abi.E_COMPILE


class PeerError(Error):
    """Another thread or process that the call depends on failed or died."""

    status = abi.E_PEER


class ForkedError(Error):
    """The object was inherited through `fork` and cannot be used in the child."""

    status = abi.E_FORKED


_BY_STATUS = {kind.status: kind for kind in Error.__subclasses__()}
_pending = threading.local()


def raise_on_return(error: BaseException) -> None:
    """For a callback that is about to fail its call: makes the caller raise `error`, such as a `KeyboardInterrupt`."""
    _pending.error = error


def exception_for(status: int, message: str) -> BaseException:
    """The exception for a call on this thread that has just failed."""
    # A closed object's handle is 0, or all ones where 0 would mean none.
    message = re.sub(
        r"\b0x(0|f{16}) is not a handle", "an object has been closed, by close() or its with block", message
    )
    return vars(_pending).pop("error", None) or _BY_STATUS.get(status, Error)(message)
