"""The index: a cache of the tree in SQLite. All of its SQL is here."""
