"""Records as columns: their types, and the batch in which they reach a destination."""
