"""Source snapshots and Python environments."""
