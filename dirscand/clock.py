"""The time, as a value to pass around, so that a test can let a day go by."""

import time


class Clock:
    def now(self) -> float:
        """Seconds since the epoch. For what is stored, and for the age of local files."""
        return time.time()

    def monotonic(self) -> float:
        """For intervals within one process."""
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(max(0.0, seconds))


SYSTEM_CLOCK = Clock()
