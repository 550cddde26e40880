"""Keeping an index current, and getting an index that is current."""
