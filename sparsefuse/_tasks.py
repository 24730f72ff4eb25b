"""What differs by task, and the other names that the command needs before anything heavy."""

import enum
from typing import Any, Self

DEFAULT_METHOD = "auto"
DEVICES = "cpu", "cuda"


class Task(enum.StrEnum):
    """What the sources are. A task is equal to its name."""

    FOCUS = "focus", "same_sensor chooses"
    EXPOSURE = "exposure", "same_sensor is_bracketed"
    INFRARED = "infrared", "is_thermal", ("infrared", "visible")
    MEDICAL = "medical", "has_false_colour"

    def __new__(cls, name: str, *traits: Any) -> Self:
        task = str.__new__(cls, name)
        task._value_ = name
        return task

    def __init__(self, name: str, traits: str = "", captions: tuple[str, ...] = ()) -> None:
        self.same_sensor = "same_sensor" in traits
        """The sources are frames of one camera: they share a scale, have no order of kinds, and
        are aligned when they need it."""
        self.chooses = "chooses" in traits
        """One frame is best at each place, and gives its brightness and colour with its detail."""
        self.is_bracketed = "is_bracketed" in traits
        """A frame counts where it is well exposed, and its colour only where none is blown out."""
        self.is_thermal = "is_thermal" in traits
        """Raw data may have stuck pixels or hold only noise; a colour source is a photograph."""
        self.has_false_colour = "has_false_colour" in traits
        """A colour source is a colour map, whose hue tells a value."""
        self.captions = captions
        """What figures call the sources of a pair."""


TASKS = tuple(task.value for task in Task)
