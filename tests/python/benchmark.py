"""Times the Python package.  Each part prints a table.

calls     what a small call costs beyond the library's own time, in microseconds
train     forward and backward through autograd, beside seqmix bench on the same case
packed    the same for 16 packed sequences, with their offsets or seq_idx on the CPU and the device
model     a training step of transformers' Mamba-2 of the 130M shape, before and after accelerate
start     from importing seqmix.torch to a first result, with PyTorch already started
"""

import argparse
import ctypes
import functools
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy
import torch

import seqmix.torch
from seqmix._library import library
from seqmix.compat import mamba_ssm
from seqmix.torch._kernels import Backward, Forward, Update

# The sizes and the optional tensors of src/cases.c, then the heads or channels on a GPU and a CPU.
CASES: dict[str, tuple[dict[str, int], str, int, int]] = {
    "mamba1_scan": ({"G": 1, "N": 16}, "z d dt_bias", 4096, 1536),
    "mamba2_scan": ({"G": 1, "P": 64, "N": 128}, "d dt_bias", 64, 24),
    "mamba3_scan": ({"G": 1, "P": 64, "N": 128, "R": 32}, "z d dt_bias b_bias c_bias", 64, 24),
    "mimo_scan": (
        {"G": 1, "P": 64, "N": 128, "R": 32, "M": 4},
        "z mimo_z d dt_bias b_bias c_bias",
        *(64, 24),
    ),
    "kdn_scan": ({"K": 128, "V": 128}, "precision", 18, 8),
    "delta_scan": ({"K": 128, "V": 128}, "beta", 18, 8),
}
ATTRIBUTES = {"delta_scan": {"qk_norm_eps": 1e-6}}
RANGES = {"a_log": (0, 2.7), "dt_bias": (-7, -2), "beta": (0, 1), "log_decay": (-0.5, 0)}


def inputs_of(name: str, sizes: dict[str, int], device: str) -> dict[str, torch.Tensor]:
    call = torch.bfloat16 if device == "cuda" else torch.float32
    inputs = {}
    for field in seqmix.tables[name].inputs:
        if not field.optional or (name in CASES and field.name in CASES[name][1].split()):
            shape = [sizes.get(axis, sizes["H"]) for axis in field.shapes[0]]
            if field.role.name == "INDICES":
                inputs[field.name] = torch.zeros(shape, dtype=torch.int64, device=device)
                continue
            dtype = torch.float32 if field.types.name == "WIDE" else call
            tensor = torch.empty(shape, dtype=dtype, device=device)
            inputs[field.name] = tensor.uniform_(*RANGES.get(field.name, (-1, 1))).requires_grad_()
    return inputs


def seconds(
    works: Sequence[Callable[[], Any]], device: str, calls: int, rounds: int, wait: bool = True
) -> list[list[float]]:
    """For each, one call's in each round but a first.  Unless WAIT, that to queue it.

    They take turns, so that a change in the machine's speed reaches them all.
    """
    times: list[list[float]] = [[] for _ in works]
    for _ in range(rounds + 1):
        for work, own in zip(works, times, strict=True):
            torch.get_device_module(device).synchronize()
            started = time.perf_counter()
            for _ in range(calls):
                work()
            if wait:
                torch.get_device_module(device).synchronize()
            own.append((time.perf_counter() - started) / calls)
    return [own[1:] for own in times]


def from_c(context: seqmix.Context, plan: Any) -> Callable[[], Any]:
    """The library's own call, on structs that are filled."""
    args = ctypes.addressof(ctypes.c_char.from_buffer(plan.structs))
    grads = args + plan.grads_at if plan.grads_at else None
    call: Any = functools.partial(
        library.seqmix_call, context._handle, plan.name.encode(), args, grads
    )
    call.alive = plan
    if status := call():
        raise context._error(status)
    return call


def call_site(function: Callable[..., Any], **keywords: Any) -> Callable[[], Any]:
    """As a program would write it.  functools.partial copies and unpacks a dict each time."""
    source = f"lambda: function({', '.join(f'{name}={name}' for name in keywords)})"
    return eval(source, {"function": function, **keywords})


def time_call(table: seqmix.Table, device: str, rounds: int) -> None:
    options = {"cuda_stream": 0} if device == "cuda" else {"threads": torch.get_num_threads()}
    context, defaults = seqmix.Context(device, **options), (None,) * len(table.attributes)
    function = getattr(seqmix.torch, table.name)
    sizes = {"B": 1, "S": 1, "T": 2, "H": 2, "R": 1}

    def print_beyond(c_call: Any, *works: Callable[[], Any]) -> None:
        # Without a context the library returns at once, which leaves the cost of ctypes.
        no_call = functools.partial(library.seqmix_call, None, *c_call.args[1:])
        idle, busy, *times = numpy.array(
            seconds([no_call, c_call, *works], device, 10, rounds, False)
        )
        for each in (busy - idle, *(times - (busy - idle))):
            print(f"{1e6 * statistics.median(each):11.1f}", end="")

    print(f"{table.name:14}", end="")
    inputs = inputs_of(table.name, sizes, device)
    detached = {name: tensor.detach() for name, tensor in inputs.items()}
    given = [inputs.get(field.name) for field in table.inputs]
    print_beyond(
        from_c(context, Forward(table).plan(given, defaults, False)),
        *(call_site(function, **each) for each in (detached, inputs)),
    )

    outputs = function(**inputs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    grads = [each.detach() for each in outputs]
    wanted = tuple(each is not None and each.requires_grad for each in given)
    plan = Backward(table).plan(given + grads, defaults, wanted)
    with torch.no_grad():
        # The node alone: the engine's own cost is there for any function.
        node = functools.partial(outputs[0].grad_fn.apply, *grads)
        print_beyond(from_c(context, plan), node)

        if table.states:
            inputs, update = inputs_of(table.name, sizes | {"T": 1}, device), Update(table)
            _, *states = function(**inputs, return_states=True)
            for index, state in zip(update.states, states, strict=True):
                inputs[table.inputs[index].name] = state
            inputs["state_indices"] = torch.zeros(1, dtype=torch.int64, device=device)
            given = [inputs.get(field.name) for field in table.inputs + table.slots]
            print_beyond(
                from_c(context, update.plan(given, defaults, False)),
                call_site(function, **inputs, update_states=True),
            )
    print()


def time_calls(options: argparse.Namespace) -> None:
    print(
        "operator        C forward     +plain  +autograd C backward  +autograd"
        "     C step  +in place"
    )
    for table in seqmix.tables.values():
        if table.is_operator:
            time_call(table, options.device, options.rounds)


def time_packing(options: argparse.Namespace) -> None:
    print("with backward, ms           packing on the CPU  on the device")
    device, on_gpu = options.device, options.device == "cuda"
    tokens = 16384 if on_gpu else 2048
    ends = torch.randperm(tokens, generator=torch.Generator().manual_seed(0))[:15].sort().values
    offsets = torch.cat([torch.tensor([0]), ends, torch.tensor([tokens])]).int()
    seq_idx = torch.arange(16).repeat_interleave(offsets.diff())[None].int()

    def compare(title: str, run: Any, inputs: dict[str, torch.Tensor], packing: Any) -> None:
        leaves, weights = list(inputs.values()), torch.randn_like(run(packing))
        steps = [
            functools.partial(lambda p: torch.autograd.grad(run(p), leaves, weights), placed)
            for placed in (packing, packing.to(device))
        ]
        times = [*map(statistics.median, seconds(steps, device, 5, 5))]
        print(f"{title:34} {1e3 * times[0]:11.3f} {1e3 * times[1]:14.3f}")

    for name, (head, _, gpu_heads, cpu_heads) in CASES.items():
        sizes = {"B": 1, "T": tokens, "H": gpu_heads if on_gpu else cpu_heads}
        inputs = inputs_of(name, sizes | head, device)
        scan = functools.partial(getattr(seqmix.torch, name), **inputs, **ATTRIBUTES.get(name, {}))
        compare(name, lambda packing, scan=scan: scan(offsets=packing), inputs, offsets)
        if name == "mamba2_scan":
            scanned = {key: inputs[key] for key in ("x", "dt", "a_log", "b", "c")}
    x, dt, a_log, b, c = scanned.values()
    scan = functools.partial(mamba_ssm.mamba_chunk_scan_combined, dt_softplus=True)
    compare(
        "mamba_chunk_scan_combined, seq_idx",
        lambda packing: scan(x, dt, -a_log.exp(), b, c, 64, seq_idx=packing),
        *(scanned, seq_idx),
    )
    conv = inputs_of("conv", {"B": 1, "T": tokens, "H": x[0, 0].numel(), "W": 4}, device)
    compare(
        "causal_conv1d_fn, seq_idx",
        lambda packing: mamba_ssm.causal_conv1d_fn(conv["x"].mT, conv["weight"], None, packing),
        *(conv, seq_idx),
    )


def time_training(options: argparse.Namespace) -> None:
    print("case                bench ms  autograd ms  ratio")
    device, on_gpu = options.device, options.device == "cuda"
    for name, (head, _, gpu_heads, cpu_heads) in CASES.items():
        case = f"{name}/{'train' if on_gpu else 'cpu'}"
        command = [options.tool, "bench", "--tsv", f"--device={device}", case]
        rows = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        bench = float(rows.splitlines()[-1].split("\t")[2])
        sizes = (
            {"B": 4, "T": 4096, "H": gpu_heads} if on_gpu else {"B": 1, "T": 2048, "H": cpu_heads}
        )
        inputs = inputs_of(name, sizes | head, device)
        forward = functools.partial(
            getattr(seqmix.torch, name), **inputs, **ATTRIBUTES.get(name, {})
        )
        leaves, weights = list(inputs.values()), torch.randn_like(forward())

        def step(forward: Any = forward, leaves: Any = leaves, weights: Any = weights) -> None:
            torch.autograd.grad(forward(), leaves, weights)

        ours = 1e3 * statistics.median(seconds([step], device, 10 if on_gpu else 1, 9)[0])
        print(f"{case:18} {bench:9.3f} {ours:12.3f} {ours / bench:6.2f}")


def time_model(options: argparse.Namespace) -> None:
    import transformers

    sizes = {"hidden_size": 768, "num_heads": 24, "head_dim": 64, "state_size": 128, "n_groups": 1}
    config = transformers.Mamba2Config(
        **sizes, num_hidden_layers=options.layers, vocab_size=50288, tie_word_embeddings=True
    )
    model = transformers.Mamba2ForCausalLM(config).to(options.device).train()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    tokens = torch.randint(config.vocab_size, (1, options.tokens), device=options.device)

    def step() -> tuple[float, float]:
        started = time.perf_counter(), time.process_time()
        model(tokens, labels=tokens, use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        torch.get_device_module(options.device).synchronize()
        return time.perf_counter() - started[0], time.process_time() - started[1]

    # The optimiser makes its moments in its first step.
    sum(parameter.sum() for parameter in model.parameters()).backward()
    optimizer.step()
    optimizer.zero_grad()
    theirs = step()
    seqmix.torch.accelerate(model)
    print("seconds    transformers  accelerated  ratio")
    for clock, before, after in zip(("wall", "processor"), theirs, step(), strict=True):
        print(f"{clock:10} {before:12.2f} {after:12.2f} {before / after:6.1f}")


def time_start(options: argparse.Namespace) -> None:
    program = f"""
import time, torch
x = torch.ones(1, 8, 4, device="{options.device}", requires_grad=True)
weight = torch.ones(4, 4, device="{options.device}")
started = time.perf_counter()
import seqmix.torch
seqmix.torch.conv(x, weight).cpu()
print(f"{{time.perf_counter() - started:.2f}} s to the first result")
"""
    subprocess.run([sys.executable, "-c", program], check=True)


PARTS = {
    "calls": time_calls,
    "train": time_training,
    "packed": time_packing,
    "model": time_model,
    "start": time_start,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--tool", default="src/seqmix", help="the program seqmix")
    parser.add_argument("--rounds", type=int, default=200, help="of ten small calls")
    parser.add_argument("--layers", type=int, default=24, help="of the model")
    parser.add_argument("--tokens", type=int, default=256, help="in the model's step")
    chosen = parser.parse_args()
    for part in chosen.parts:
        PARTS[part](chosen)
        print(flush=True)
