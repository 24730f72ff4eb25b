"""What differs by task, and the other names that the command needs before anything heavy."""

import enum
from typing import Any, Self

DEFAULT_METHOD = "auto"
DEVICES = "cpu", "cuda"


class Task(enum.StrEnum):
    """What the sources are. A task is equal to its name."""

    FOCUS = "focus", True
    INFRARED = "infrared", False, True, ("infrared", "visible")
    MEDICAL = "medical", False

    def __new__(cls, name: str, *traits: Any) -> Self:
        task = str.__new__(cls, name)
        task._value_ = name
        return task

    def __init__(
        self,
        name: str,
        same_sensor: bool = False,
        has_photograph: bool = False,
        captions: tuple[str, ...] = (),
    ) -> None:
        self.same_sensor = same_sensor
        """The sources are frames of one camera: they share a scale, have no order of kinds, are
        aligned when they need it, and give their colour along with their detail."""
        self.has_photograph = has_photograph
        """A source in colour is a photograph, and so the better reference."""
        self.captions = captions
        """What figures call the sources of a pair."""


TASKS = tuple(task.value for task in Task)
