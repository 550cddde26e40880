"""The only way to a source's files: list, stat, and read a range."""
