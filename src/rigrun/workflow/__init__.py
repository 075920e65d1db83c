"""Reads workflow files into plans, and gives their expressions a meaning."""
