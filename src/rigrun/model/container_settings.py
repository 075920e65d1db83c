"""The settings of containers. A checkout's own files cannot give them."""

from rigrun.model.tables import Table


class RunnerContainer(Table, frozen=True):
    """What is added to the containers of one runner's jobs."""

    network: str = ""
    volumes: tuple[str, ...] = ()
    env: dict[str, str] = {}
    options: str = ""


class ContainerSettings(RunnerContainer, frozen=True):
    """What is added to every container, and how they are run."""
