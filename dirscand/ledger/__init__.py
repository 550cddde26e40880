"""A consumer's ledger: what it has been given. Unlike the index, this is the user's data."""
