"""Messages between neighbouring ranks of torch.distributed, and how all agree on the outcome.

Each rank ends its messages with an end mark, whether or not it failed, and reads up to those of its
neighbours.  So no rank waits for one that has stopped.  There is no collective call, so none can be
mistaken for one of the program's.
"""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from seqmix._errors import DeviceError

PREVIOUS, NEXT = -1, 1
_TAG = 0x5E9
_END = 0  # in place of a message's size


class OutOfStepError(DeviceError):
    """A neighbour has stopped, or has sent something else than this rank needs."""


def _size(count: int) -> Tensor:
    return torch.tensor([count], device="cpu")


class Chain:
    """The ranks of a group, in their order."""

    def __init__(self, group: Any) -> None:
        self.group = dist.group.WORLD if group is None else group
        self.rank, self.size = dist.get_rank(self.group), dist.get_world_size(self.group)
        self.peers = {
            side: dist.get_global_rank(self.group, self.rank + side)
            for side in (PREVIOUS, NEXT)
            if 0 <= self.rank + side < self.size
        }
        self._ended: set[int] = set()
        self._problems: list[str] = []

    def _next_size(self, side: int) -> int:
        size = _size(_END)
        dist.recv(size, self.peers[side], self.group, _TAG)
        if size == _END:
            self._ended.add(side)
        return int(size)

    def transfer(self, side: int, data: Tensor, sends: bool) -> None:
        """DATA is bytes, on the CPU.

        The two ranks first swap sizes, of which the receiver's is negative.  So if both send, or
        both receive, they raise instead of waiting.
        """
        size, answer = data.numel() if sends else -data.numel(), _END
        if side not in self._ended:
            offer = dist.isend(_size(size), self.peers[side], self.group, _TAG)
            answer = self._next_size(side)
            if offer is not None:
                offer.wait()
        if answer != -size:
            raise OutOfStepError(f"its passes differ from those of rank {self.rank + side}")
        (dist.send if sends else dist.recv)(data, self.peers[side], self.group, _TAG)

    @contextlib.contextmanager
    def _unless_lost(self, side: int) -> Iterator[None]:
        """A neighbour whose process is gone must not keep this rank from the other one."""
        try:
            yield
        except RuntimeError as error:
            self._problems.append(f"rank {self.rank + side}: it cannot be reached: {error}")
            self.peers.pop(side, None)

    def _pass_on(self, values: list[Any], source: int, keep: bool) -> list[Any]:
        if source in self.peers:
            with self._unless_lost(source):
                message = torch.empty(self._next_size(source), dtype=torch.uint8, device="cpu")
                dist.recv(message, self.peers[source], self.group, _TAG)
                values = json.loads(bytes(message.tolist())) + (values if keep else [])
        if -source in self.peers:
            with self._unless_lost(-source):
                text = bytearray(json.dumps(values), "ascii")
                for part in (_size(len(text)), torch.frombuffer(text, dtype=torch.uint8)):
                    dist.send(part, self.peers[-source], self.group, _TAG)
        return values

    def gather(self, values: list[Any]) -> list[Any]:
        """The VALUES of all the ranks, in their order, as far as they can be reached."""
        return self._pass_on(self._pass_on(values, PREVIOUS, True), NEXT, False)

    def end(self, error: BaseException | None) -> str | None:
        """Takes this rank's ERROR, and returns the first cause of any rank's."""
        marks, symptoms = {}, []
        for side in list(self.peers):
            with self._unless_lost(side):
                marks[side] = dist.isend(_size(_END), self.peers[side], self.group, _TAG)
        for side in list(self.peers):
            with self._unless_lost(side):
                while side not in self._ended:
                    if self._next_size(side) != _END:
                        symptoms.append(f"its passes differ from those of rank {self.rank + side}")
        for side, mark in marks.items():
            with self._unless_lost(side):
                mark.wait()
        if isinstance(error, OutOfStepError):
            symptoms.append(str(error))
        elif error is not None:
            self._problems.append(f"rank {self.rank}: {type(error).__name__}: {error}")
        reports = [(0, each) for each in self._problems[:1]]
        reports += [(1, f"rank {self.rank}: {each}") for each in symptoms[:1]]
        reports = self.gather(reports) + [(0, each) for each in self._problems]
        return str(min(reports, key=lambda report: report[0])[1]) if reports else None
