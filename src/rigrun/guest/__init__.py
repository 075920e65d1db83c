"""Code that may run in the user's interpreter: standard library and Python 3.9 only."""
