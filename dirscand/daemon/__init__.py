"""The service: index services for its sources, processes for its consumers, and what systemd expects."""
