"""The service: keepers for its sources, processes for its consumers, and what systemd expects."""
