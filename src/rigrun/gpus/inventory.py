"""Finds the machine's GPUs."""

import os

from rigrun.gpus.devices import Inventory
from rigrun.gpus.fake import FakeInventory
from rigrun.model.settings import Settings


def has_amd_driver() -> bool:
    return os.path.exists("/dev/kfd")


def find_inventory(settings: Settings) -> Inventory:
    """The fake GPUs if there are any, else the NVIDIA ones, else the AMD ones."""
    if settings.fake_gpus != "":
        return FakeInventory(str(settings.fake_gpus))
    from rigrun.gpus.nvidia import NvidiaInventory

    nvidia = NvidiaInventory()
    if nvidia.gpus or not has_amd_driver():
        return nvidia
    from rigrun.gpus.amd import AmdInventory

    return AmdInventory()
