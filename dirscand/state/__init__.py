"""The state folder, its locks, and a fresh index in it."""
