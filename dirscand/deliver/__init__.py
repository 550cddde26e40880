"""One loop that gives every kind of target what it is owed: tables, folders, pipes, programs and callers."""
