class OptionError(ValueError):
    """A wrong setting rather than wrong data; the command line reports it as wrong usage."""


class MissingExtraError(ImportError):
    """An optional dependency is not installed."""
