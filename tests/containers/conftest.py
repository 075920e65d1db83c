from tests.engines import docker, dockerd, engine, podman  # noqa: F401
