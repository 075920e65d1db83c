"""A job's containers: its own, its services, and those of its steps."""
