"""The errors that a user can mend."""


class InputError(ValueError):
    """Bad input or settings. The message is one line that names the cause and the mend."""


class MissingKey(InputError, KeyError):
    """In a stored file."""

    __str__ = InputError.__str__


class Unreachable(OSError):
    """A bucket refused a request, or did not answer. That says nothing about what it holds."""


class Preempted(Exception):
    """Training was asked to stop, and has saved its state."""


class TooLittleData(InputError):
    """The data is too small for this method. An audit goes on without it, as it does for no other error."""


class Diverged(InputError):
    """Training or scoring gave numbers that are not finite."""
