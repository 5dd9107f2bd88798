"""Runs one peer, in a process of its own, for compare.py.

worker.py PEER              waits for a line of input, and then prints each
                            case, pass and time in ms, between tabs
worker.py PEER PART PARTS   compiles that part of what the autotuner will try
"""

import itertools
import math
import sys
import traceback
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch.profiler import ProfilerActivity, profile
from triton.runtime.autotuner import Autotuner
from triton.testing import do_bench

from workloads import PEERS, Scan, Step

# As in seqmix bench, a state has left the cache when its turn comes again.
PAST_CACHE_BYTES = 128 << 20
SCAN_CALLS = 10
LEAST_STEP_CALLS = 32

# Its name, a call of it, and how many calls to time.
Pass = tuple[str, Callable[[], object], int]


def scan_passes(scan: Scan) -> Iterator[Pass]:
    yield "fwd", lambda: scan.run(*scan.inputs), SCAN_CALLS
    dy = torch.randn_like(scan.run(*scan.inputs))
    leaves = [tensor.detach().requires_grad_() for tensor in scan.inputs]
    yield "fwd+bwd", lambda: torch.autograd.grad(scan.run(*leaves), leaves, dy), SCAN_CALLS


def step_passes(step: Step) -> Iterator[Pass]:
    copies = math.ceil(PAST_CACHE_BYTES / (4 * math.prod(step.state_shape)))
    states = itertools.cycle(torch.randn(copies, *step.state_shape, device="cuda").unbind())
    yield "fwd", lambda: step.run(next(states)), max(2 * copies, LEAST_STEP_CALLS)


def passes_of(work: Scan | Step) -> Iterator[Pass]:
    return scan_passes(work) if isinstance(work, Scan) else step_passes(work)


def kernel_ms(call: Callable[[], object], count: int) -> float:
    """The mean time for which a call keeps the GPU busy, without the gaps."""
    for _ in range(count):
        call()
    torch.cuda.synchronize()
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        for _ in range(count):
            call()
        torch.cuda.synchronize()
    microseconds: list[float] = [
        event.time_range.elapsed_us()
        for event in profiler.events()
        if event.device_type == torch.autograd.DeviceType.CUDA
    ]
    if len(microseconds) < count:
        raise RuntimeError(f"the profiler saw {len(microseconds)} kernels in {count} calls")
    return sum(microseconds) / count / 1000


def time_case(case: str, work: Scan | Step) -> None:
    for name, call, count in passes_of(work):
        print(case, name, kernel_ms(call, count), sep="\t", flush=True)


def compile_case(_case: str, work: Scan | Step) -> None:
    for _, call, _ in passes_of(work):
        call()


def tune_only(part: int, parts: int) -> None:
    """Makes the autotuner run every PARTS-th configuration, once."""
    prune = Autotuner.prune_configs

    def own_part(tuner: Autotuner, arguments: dict[str, object]) -> list[object]:
        configs: list[object] = prune(tuner, arguments)
        return configs[part % len(configs) :: parts]

    def run_once(call: Callable[[], object], quantiles: tuple[float, ...]) -> list[float]:
        call()
        return [0.0] * len(quantiles)

    Autotuner.prune_configs = own_part
    Autotuner.do_bench = staticmethod(run_once)


def main(peer: str, *part: str) -> int:
    workloads = PEERS[peer]()
    if part:
        tune_only(*map(int, part))
    else:
        # A quarter of the default, since there are hundreds of configurations.
        Autotuner.do_bench = staticmethod(partial(do_bench, warmup=5, rep=25))
        sys.stdin.readline()
    status = 0
    for case, makers in workloads.items():
        for make in makers:
            try:
                (compile_case if part else time_case)(case, make())
            except Exception:  # noqa: BLE001 - the other cases may still run
                print(f"{case}: {traceback.format_exc()}", file=sys.stderr)
                status = 1
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
