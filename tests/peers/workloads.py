"""Calls of the peers' operators, at the sizes of seqmix bench's cases."""

import importlib
import importlib.util
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import ModuleType

import torch
from torch import Tensor

P, N, R, K = 64, 128, 32, 128


@dataclass
class Scan:
    """RUN takes the INPUTS, all of which get gradients, and returns y."""

    inputs: list[Tensor]
    run: Callable[..., Tensor]


@dataclass
class Step:
    """RUN takes a state of STATE_SHAPE."""

    state_shape: tuple[int, ...]
    run: Callable[[Tensor], object]


# By case.  Where there are several, the fastest counts.
Workloads = dict[str, list[Callable[[], Scan | Step]]]


def mamba_kernels(name: str) -> ModuleType:
    """Skips the package's __init__, which needs much that the kernels do not."""
    spec = importlib.util.find_spec("mamba_ssm")
    if spec is not None:
        sys.modules.setdefault("mamba_ssm", importlib.util.module_from_spec(spec))
    return importlib.import_module(f"mamba_ssm.ops.triton.{name}")


def tokens(*shape: int) -> Tensor:
    return torch.randn(*shape, device="cuda", dtype=torch.bfloat16)


def uniform(least: float, most: float, *shape: int) -> Tensor:
    return torch.empty(*shape, device="cuda").uniform_(least, most)


def step_sizes(*shape: int) -> Tensor:
    return uniform(math.log(0.001), math.log(0.1), *shape).exp()


def step_bias(*shape: int) -> Tensor:
    return step_sizes(*shape).expm1().log()


def mamba2() -> Workloads:
    chunked = mamba_kernels("ssd_combined").mamba_chunk_scan_combined
    update = mamba_kernels("selective_state_update").selective_state_update

    def scan(B: int, T: int, H: int, chunk: int) -> Scan:
        per_token = [tokens(B, T, H, P), tokens(B, T, H), tokens(B, T, 1, N), tokens(B, T, 1, N)]
        per_head = [-uniform(1, 16, H), uniform(0.5, 1.5, H), step_bias(H)]
        return Scan(
            per_token + per_head,
            lambda x, dt, b, c, a, d, bias: chunked(
                x, dt, a, b, c, chunk, D=d, dt_bias=bias, dt_softplus=True
            ),
        )

    def step(B: int, H: int) -> Step:
        x, b, c = tokens(B, H, P), tokens(B, 1, N), tokens(B, 1, N)
        # Strides of zero tell the kernel that a head has one decay.
        dt = tokens(B, H, 1).expand(B, H, P)
        a = (-uniform(1, 16, H, 1, 1)).expand(H, P, N)
        d = uniform(0.5, 1.5, H, 1).expand(H, P)
        bias = step_bias(H, 1).expand(H, P)
        return Step(
            (B, H, P, N),
            lambda state: update(state, x, dt, a, b, c, D=d, dt_bias=bias, dt_softplus=True),
        )

    return {
        "mamba2_scan/train": [partial(scan, 4, 4096, 64, chunk) for chunk in (128, 256)],
        "mamba2_scan/long": [partial(scan, 1, 32768, 32, chunk) for chunk in (128, 256)],
        "mamba2_scan/step1": [partial(step, 1, 64)],
        "mamba2_scan/step128": [partial(step, 128, 64)],
    }


def mamba3() -> Workloads:
    """The activations of dt and a come before these kernels, and are not counted."""
    chunked = mamba_kernels("mamba3.mamba3_siso_combined").mamba3_siso_combined
    update = mamba_kernels("mamba3.mamba3_siso_step").mamba3_siso_step

    def inputs(leading: tuple[int, ...], H: int, rates: tuple[int, ...]) -> list[Tensor]:
        """c, b, x, the log decay, dt, trap, c_bias, b_bias, angle, d and z."""
        dt = step_sizes(*rates)
        return [
            tokens(*leading, 1, N),
            tokens(*leading, 1, N),
            tokens(*leading, H, P),
            -uniform(0.1, 2, *rates) * dt,
            dt,
            tokens(*rates),
            uniform(0.5, 1.5, H, N),
            uniform(0.5, 1.5, H, N),
            tokens(*leading, H, R),
            uniform(0.5, 1.5, H),
            tokens(*leading, H, P),
        ]

    def scan(B: int, T: int, H: int) -> Scan:
        return Scan(inputs((B, T), H, (B, H, T)), chunked)

    def step(B: int, H: int) -> Step:
        token = inputs((B,), H, (B, H))
        phase, last_k, last_x = uniform(0, 6, B, H, R), uniform(-1, 1, B, H, N), tokens(B, H, P)
        return Step((B, H, P, N), lambda state: update(*token, (phase, state, last_k, last_x)))

    return {
        "mamba3_scan/train": [partial(scan, 4, 4096, 64)],
        "mamba3_scan/long": [partial(scan, 1, 32768, 32)],
        "mamba3_scan/step1": [partial(step, 1, 64)],
        "mamba3_scan/step128": [partial(step, 128, 64)],
    }


def kda() -> Workloads:
    """These kernels also apply the activations of the decay and of beta."""
    operators = importlib.import_module("fla.ops.kda")

    def inputs(B: int, T: int, H: int) -> list[Tensor]:
        """q, k, v, the decay, beta, a_log and dt_bias."""
        per_token = [tokens(B, T, H, K) for _ in range(4)]
        return [*per_token, tokens(B, T, H), uniform(1, 16, H).log(), step_bias(H * K)]

    def call(operator: Callable[..., list[Tensor]], *tensors: Tensor, **more: object) -> Tensor:
        *per_token, a_log, dt_bias = tensors
        return operator(
            *per_token,
            A_log=a_log,
            dt_bias=dt_bias,
            use_qk_l2norm_in_kernel=True,
            use_gate_in_kernel=True,
            use_beta_sigmoid_in_kernel=True,
            **more,
        )[0]

    def scan(B: int, T: int, H: int) -> Scan:
        return Scan(inputs(B, T, H), partial(call, operators.chunk_kda))

    def step(B: int, H: int) -> Step:
        update = partial(call, operators.fused_recurrent_kda, *inputs(B, 1, H))
        return Step(
            (B, H, K, K), lambda state: update(initial_state=state, output_final_state=True)
        )

    return {
        "delta_scan/train": [partial(scan, 4, 4096, 18)],
        "delta_scan/long": [partial(scan, 1, 32768, 18)],
        "delta_scan/step1": [partial(step, 1, 18)],
        "delta_scan/step128": [partial(step, 128, 18)],
    }


PEERS: dict[str, Callable[[], Workloads]] = {"mamba2": mamba2, "mamba3": mamba3, "kda": kda}
