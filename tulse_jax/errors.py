"""The errors that a user can mend."""


class InputError(ValueError):
    """Bad input or settings. The message is one line that names the cause and the mend."""


class Preempted(Exception):
    """Training was asked to stop, and has saved its state."""
