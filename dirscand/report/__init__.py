"""Facts about sources and consumers, gathered for people and for monitoring. Nothing here prints."""
