"""Run with `rigrun test`, or with `pytest`. Real GPUs use NCCL, and anything else gloo."""

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


@pytest.mark.distributed(2, backend="auto")
def test_all_reduce_sums_over_ranks(rank):
    value = torch.tensor([[1, 2], [3, 4]][rank], device=rank.device)
    dist.all_reduce(value)
    assert value.tolist() == [4, 6]


@pytest.mark.distributed([1, 2], backend="auto")
def test_ddp_gives_the_gradient_of_the_whole_batch(rank):
    torch.manual_seed(0)
    batch = torch.randn(8, 4).to(rank.device)
    model = torch.nn.Linear(4, 1).to(rank.device)
    (expected,) = torch.autograd.grad(model(batch).square().mean(), model.weight)

    parallel = DistributedDataParallel(model)
    parallel(batch.chunk(rank.world_size)[rank]).square().mean().backward()
    torch.testing.assert_close(model.weight.grad, expected)
