"""Starts ranks, supervises them, and explains their failures and hangs."""
