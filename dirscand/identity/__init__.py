"""Which content a file holds: links between names, evidence from bytes, and the decision."""
