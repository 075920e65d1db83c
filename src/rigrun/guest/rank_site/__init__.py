"""The folder that goes on a rank's PYTHONPATH, for its sitecustomize."""
