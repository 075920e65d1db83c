"""Runs commands in containers, through the docker or podman command."""
