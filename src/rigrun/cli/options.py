"""Options that several commands share."""

from pathlib import Path

import click

from rigrun.model.settings import Settings, load_settings

config_option = click.option(
    "--config",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Read this settings file, and trust it, in place of the checkout's own.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def settings_here(config: Path | None) -> Settings:
    """For commands that are about the machine, and take nothing from a checkout."""
    return load_settings(None, config)
