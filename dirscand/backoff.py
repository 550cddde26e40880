"""Pauses between attempts at something that keeps failing."""

_FIRST_PAUSE = 1.0


class Backoff:
    def __init__(self, longest: float) -> None:
        self._longest, self._pause = longest, _FIRST_PAUSE

    def after_failure(self, worked_for: float) -> float:
        """How long to pause. It doubles each time, and starts over after a long run of work."""
        pause = _FIRST_PAUSE if worked_for > self._longest else self._pause
        self._pause = min(2 * pause, self._longest)
        return pause
