"""DistributedDataParallel and split_time on two ranks.  Run as a program, this is the second."""

import copy
import datetime
import os
import subprocess
import sys
import tempfile

import torch

from tensors import Case

# isort: split
from problems import DEVICE, MIXERS, small_config
from seqmix.torch import Model, split_time


def train(model, batches, weight=1):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x in batches:
        optimizer.zero_grad()
        (weight * model(x).square().mean()).backward()
        optimizer.step()
    return [each.detach().clone() for each in model.parameters()]


def train_on_segments(model, batches, rank):
    with split_time((2, 3)[rank]) as segment:
        own = batches[:, :, segment.start : segment.start + segment.length]
        # DistributedDataParallel takes the mean of the ranks' gradients.
        return train(model, own, 2 * segment.length / segment.total)


def train_as_rank(rank, folder):
    """For each mixer, the parameters after steps on half of each batch, and on the whole.

    For the last, also on a segment of time.
    """
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    store = torch.distributed.FileStore(os.path.join(folder, "store"), 2)
    patience = datetime.timedelta(minutes=5)
    torch.distributed.init_process_group(
        "gloo", store=store, rank=rank, world_size=2, timeout=patience
    )
    results = []
    try:
        for mixer in MIXERS:
            torch.manual_seed(0)
            batches = torch.randn(3, 4, 5, 3, dtype=torch.float64, device=DEVICE)
            torch.manual_seed(rank)
            sizes = {"blocks": 2, "inputs": 3, "outputs": 2, **small_config(mixer)}
            model = Model(mixer, 8, device=DEVICE, dtype=torch.float64, **sizes)
            shared = torch.nn.parallel.DistributedDataParallel(model)
            alone = train(copy.deepcopy(model), batches)
            results.append((train(shared, batches.chunk(2, 1)[rank]), alone))
        alone = train(copy.deepcopy(model), batches)
        results.append((train_on_segments(shared, batches, rank), alone))
    finally:
        torch.distributed.destroy_process_group()
    return results


class TwoRanks(Case):
    def check(self, rank, folder):
        for shared, alone in train_as_rank(rank, folder):
            self.assert_close(shared, alone)

    def test_half_a_batch_each_trains_as_the_whole(self):
        with (
            tempfile.TemporaryDirectory() as folder,
            subprocess.Popen([sys.executable, __file__, folder]) as other,
        ):
            self.check(0, folder)
            self.assertEqual(other.wait(), 0)


if __name__ == "__main__":
    TwoRanks().check(1, sys.argv[1])
