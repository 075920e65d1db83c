"""Runs a plan: job scheduling, steps and built-in actions."""
