"""Records to destinations."""
