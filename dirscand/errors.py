"""Errors that users see: each has a message, perhaps a hint, and an exit code."""

import shutil

EXIT_INCOMPLETE = 3


class DirscandError(Exception):
    """The work could not be done."""

    exit_code = 1

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message} ({self.hint})" if self.hint else self.message


class ConfigError(DirscandError):
    """The configuration or the command line is wrong."""

    exit_code = 2


class DestinationError(DirscandError):
    """The destination failed, or is not what it was. A follower opens it again."""


def require_program(key: str, program: str) -> None:
    if not shutil.which(program):
        raise ConfigError(f"{key}: there is no program {program!r}")


def reason(error: BaseException) -> str:
    """An error's cause in a few words, without the number and path that OSError adds."""
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
