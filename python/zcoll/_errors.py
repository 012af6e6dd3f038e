"""One exception for each way in which the library can fail."""


class Error(RuntimeError):
    """Any failure of zcoll. All but InvalidError fail the set on each of its members."""

    status: str
    """The status of the C API, such as "ZCOLL_EPEER"."""


class InvalidError(Error, ValueError):
    """A bad argument or setting. Nothing was sent."""

    status = "ZCOLL_EINVAL"


class TimedOutError(Error):
    """A deadline passed, here or on another member."""

    status = "ZCOLL_ETIMEDOUT"


class PeerError(Error):
    """A rank died, left or cannot be reached."""

    status = "ZCOLL_EPEER"


class MismatchError(Error):
    """Ranks disagree about a call or about the job."""

    status = "ZCOLL_EMISMATCH"


class AbortedError(Error):
    """The application aborted, cancelled or interrupted a call."""

    status = "ZCOLL_EABORTED"


class AuthError(Error):
    """The broker holds another token."""

    status = "ZCOLL_EAUTH"


class ProtocolError(Error):
    """A malformed message, or another protocol version."""

    status = "ZCOLL_EPROTO"


class ResourceError(Error):
    """Out of memory, descriptors or ports."""

    status = "ZCOLL_ESYSTEM"


class EpochError(Error):
    """The parameter servers have gone back to a checkpoint. Call Trainer.resume()."""

    status = "ZCOLL_EEPOCH"


IN_STATUS_ORDER = (
    InvalidError,
    TimedOutError,
    PeerError,
    MismatchError,
    AbortedError,
    AuthError,
    ProtocolError,
    ResourceError,
    EpochError,
)

# Tracebacks then show the names that users import.
for _error in (Error, *IN_STATUS_ORDER):
    _error.__module__ = "zcoll"
