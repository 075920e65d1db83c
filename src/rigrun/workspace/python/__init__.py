"""Finds Python interpreters, and makes private environments on them."""
