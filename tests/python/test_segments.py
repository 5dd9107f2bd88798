"""split_time on three ranks.  Run as a program, this is one of the other two."""

import contextlib
import datetime
import itertools
import os
import subprocess
import sys
import tempfile

import torch
import torch.distributed as dist
from torch.utils.checkpoint import checkpoint

from tensors import Case

# isort: split
import seqmix
from problems import DEVICE, MIXERS, small_config
from seqmix.torch import Model, split_time

RANKS, TOKENS = 3, 12
FORMS = [(mixer, {}) for mixer in MIXERS] + [
    ("mamba3", {"mimo_rank": 2}),
    ("kdn", {"isotropic": True}),
]


def create(mixer, **changes):
    torch.manual_seed(0)
    sizes = {"blocks": 2, "inputs": 3, "outputs": 2, **small_config(mixer, **changes)}
    model = Model(mixer, 8, device=DEVICE, dtype=torch.float64, **sizes)
    return model, torch.randn(2, TOKENS, 3, dtype=torch.float64, device=DEVICE)


def summed(tensors):
    flat = torch.cat([each.flatten() for each in tensors]).cpu()
    dist.all_reduce(flat)
    return flat


class Rank(Case):
    def __init__(self, rank):
        super().__init__()
        self.rank = rank

    def agrees(self, model, x, cuts, run, group=None, rows=slice(None)):
        """RUN takes tokens to outputs.  CUTS are the ends of this rank's segment."""
        x = x.clone().requires_grad_()
        y = run(x)
        dx, *wanted = torch.autograd.grad(y.square().sum(), [x, *model.parameters()])
        own = x.detach()[rows, slice(*cuts)].requires_grad_()
        model.zero_grad()
        with split_time(own.shape[1], group) as segment:
            got = run(own)
            got.square().sum().backward()
        self.assertEqual((segment.start, segment.total), (cuts[0], TOKENS))
        self.assert_close([got, own.grad], [each[rows, slice(*cuts)] for each in (y, dx)])
        self.assert_close(
            [summed(each.grad for each in model.parameters())],
            [torch.cat([each.flatten() for each in wanted]).cpu()],
        )

    def part(self, *cuts):
        return (0, *cuts, TOKENS)[self.rank : self.rank + 2]

    def check_form(self, model, x, groups):
        for cuts in ((5, 7), (0, 1), (4, 4)):
            self.agrees(model, x, self.part(*cuts), model)
        offsets = [0, 3, 3, 5, TOKENS]
        self.agrees(model, x[:1], self.part(5, 7), lambda x: model(x, offsets=offsets))
        row = self.rank // 2
        cuts = (0, TOKENS) if row else self.part(5, TOKENS)
        self.agrees(model, x, cuts, model, groups[row], slice(row, row + 1))

    def check_states(self, model, x):
        """They enter at the first rank, and leave from the last."""
        start, end = self.part(5, 7)
        with torch.no_grad():
            state, whole = {}, {}
            model(x, state)
            y = model(torch.cat([x, x], 1), whole)
            with split_time(end - start):
                got = model(x[:, start:end], state)
        self.assert_close([got], [y[:, TOKENS + start : TOKENS + end]])
        if self.rank == RANKS - 1:
            self.assert_close(list(state.values()), list(whole.values()))

    def fails(self, model, x, victim, moment):
        def reach(now):
            if self.rank == victim and moment == now:
                raise KeyError(moment)

        expected = (KeyError, moment)
        if self.rank != victim:
            expected = (seqmix.DeviceError, f"rank {victim}: KeyError: '{moment}'")
        with self.assertRaisesRegex(*expected), split_time(TOKENS):
            reach("before")
            y = model(x)
            reach("between")
            y.sum().backward()
            reach("after")

    def check_failures(self, model, x):
        for victim in range(RANKS):
            for moment in ("before", "between", "after"):
                self.fails(model, x, victim, moment)
        for victim, steps in itertools.product(range(RANKS), (1, 2)):
            with self.assertRaisesRegex(seqmix.DeviceError, "passes differ"), split_time(TOKENS):
                for _ in range(steps):
                    y = model(x)
                    if self.rank != victim:
                        y.sum().backward()
        with self.assertRaisesRegex(seqmix.Error, "of the whole batch"), split_time(TOKENS):
            model(x[:1], offsets=[0, TOKENS])
        length = 1 if self.rank == 2 else TOKENS
        with self.assertRaisesRegex(seqmix.Error, "T must be 1,"), split_time(length):
            model(x)
        with split_time(TOKENS):
            y = model(x)
        with self.assertRaisesRegex(seqmix.UnsupportedError, "in the same split_time block"):
            y.sum().backward()

    def check_a_lost_rank(self, model, x):
        with self.assertRaises(RuntimeError), split_time(TOKENS):
            y = model(x)
            if self.rank == RANKS - 1:
                os._exit(0)
            y.sum().backward()

    def check(self, folder):
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        store = dist.FileStore(os.path.join(folder, "store"), RANKS)
        patience = datetime.timedelta(minutes=5)
        dist.init_process_group(
            "gloo", store=store, rank=self.rank, world_size=RANKS, timeout=patience
        )
        try:
            groups = [dist.new_group([0, 1]), dist.new_group([2])]
            for mixer, changes in FORMS:
                model, x = create(mixer, **changes)
                self.check_form(model, x, groups)
                self.check_states(model, x)
            self.agrees(
                model, x, self.part(5, 7), lambda x: checkpoint(model, x, use_reentrant=False)
            )
            self.agrees(model, x, self.part(5, 7), torch.compile(model, backend="eager"))
            self.check_failures(model, x)
            self.check_a_lost_rank(model, x)
        finally:
            dist.destroy_process_group()


class ThreeRanks(Case):
    def test_segments_match_the_whole_and_fail_together(self):
        with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
            others = [
                stack.enter_context(subprocess.Popen([sys.executable, __file__, folder, str(rank)]))
                for rank in range(1, RANKS)
            ]
            Rank(0).check(folder)
            self.assertEqual([other.wait() for other in others], [0, 0])


if __name__ == "__main__":
    Rank(int(sys.argv[2])).check(sys.argv[1])
