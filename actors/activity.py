"""A process-wide flag by which a heartbeat thread distinguishes slow steps from a hang."""

from dataclasses import dataclass


@dataclass
class Activity:
    has_progressed: bool = False
    """Set whenever an environment call returns. The reader clears it."""


ACTIVITY = Activity()
