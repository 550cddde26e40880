"""Walking the tree, and making the index agree with it."""
