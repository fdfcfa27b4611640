"""The kinds of broadcast that the local-step methods make."""

from enum import IntEnum


class Action(IntEnum):
    """What a site does with a broadcast."""

    TRAIN = 0
    """Take the step in its packets, and then train for a period if asked."""
    MEASURE = 1
    """Tell L and μ."""
    EVALUATE = 2
    """Tell the shared model's loss."""
    RESTORE = 3
    """Go back to the model in its packet."""
    INSPECT = 4
    """Tell the loss on all rows, and fail if that or its gradient is not finite."""
    COMPARE = 5
    """As EVALUATE, on more rows. With packets, it is about the rival model that they lead to."""
    ADOPT = 6
    """Make that rival the shared model."""
