"""The GPU inventory, masks, the queue and leases."""
