"""Something that was unreadable, rejected or set aside."""

from typing import Self


class Problem(str):
    """It is its own message, and has the parts of that as fields."""

    path: str | None
    line: int | None
    record: int | None  # its number in the file, from 0
    reason: str

    @classmethod
    def of(
        cls, message: str, path: str | None, reason: str, line: int | None = None, record: int | None = None
    ) -> Self:
        problem = cls(message)
        problem.path, problem.line, problem.record, problem.reason = path, line, record, reason
        return problem

    @classmethod
    def of_text(cls, message: str) -> Self:
        """For such as "cannot read /logs/a: Permission denied"."""
        path, _, reason = message.removeprefix("cannot read ").rpartition(": ")
        return cls.of(message, path if path.startswith(("/", "s3://")) else None, reason)
