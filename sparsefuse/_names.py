"""Names that the command line needs before it imports anything heavy."""

TASKS = ("focus", "infrared", "medical")
DEFAULT_METHOD = "auto"
DEVICES = ("cpu", "cuda")
