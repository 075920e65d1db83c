import os
from multiprocessing.connection import Client, Listener
from time import sleep

import numpy as np
import pytest


def exchange(rank, value):
    """Swap a value with the other rank. A real project would use its framework for this."""
    address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    if rank == 0:
        with Listener(address) as listener, listener.accept() as peer:
            peer.send(value)
            return peer.recv()
    while True:
        try:
            with Client(address) as peer:
                peer.send(value)
                return peer.recv()
        except ConnectionRefusedError:
            sleep(0.01)


@pytest.mark.distributed(2)
def test_the_mean_of_the_shards_means_is_the_mean(rank):
    samples = np.random.default_rng(0).normal(size=1000)
    own = np.split(samples, rank.world_size)[rank].mean()
    np.testing.assert_allclose((own + exchange(rank, own)) / 2, samples.mean())
