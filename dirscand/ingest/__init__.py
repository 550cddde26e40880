"""The ledger, what it says is owed, and delivering that."""
