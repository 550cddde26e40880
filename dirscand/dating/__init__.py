"""Time expressions, windows and dates in names. Nothing here looks at the tree."""
