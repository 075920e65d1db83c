"""The GitHub Actions dialect."""
