"""The one error type that Kiln shows without a traceback."""


class KilnError(Exception):
    """A fault that the user can mend. The message names the cause and the mend."""
