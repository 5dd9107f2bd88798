"""Calls that go round PyTorch's dispatcher, where nothing could tell.

The dispatcher takes longer to pass their arguments to Python than a small call takes to run.
"""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from seqmix.torch._autograd import needs_gradient
from seqmix.torch._custom_ops import CustomOps, Dispatched
from seqmix.torch._kernels import Tensors
from seqmix.torch._plan import Call
from seqmix.torch._plan_cache import PlanCache, repeat_or_add
from seqmix.torch._runtime import repeat

_PLAIN_TYPES = frozenset([Tensor, torch.nn.Parameter])


def is_watched() -> bool:
    """Whether something must see the op that the check of a plan might not notice."""
    return bool(
        torch.compiler.is_dynamo_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or torch.autograd.profiler._is_profiler_enabled
        or forward_ad._current_level >= 0
    )


def needs_dispatcher(tensors: Tensors) -> bool:
    """Whether a compiler, mode, transform, tracer, profiler or special tensor must see the op."""
    present = [tensor for tensor in tensors if tensor is not None]
    return bool(
        is_watched()
        or torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
        or not _PLAIN_TYPES.issuperset(map(type, present))
        or not (present[0].is_cuda or present[0].is_cpu)
        or any(map(Tensor.is_neg, present))
    )


class _Planned(Dispatched):
    def __init__(
        self, ops: CustomOps, tensors: Tensors, attributes: tuple[Any, ...], forward: Call
    ) -> None:
        super().__init__(ops, tensors, attributes)
        self.forward = forward  # type: ignore[method-assign]
        self.plans: PlanCache = {}

    def backward(self, present: tuple[Tensor, ...], grads: tuple[Tensor | None, ...]) -> Any:
        # Hooks may give the saved tensors back in another layout, so they are checked again.
        if not is_watched() and (gradients := repeat(self.plans, None, present + grads)):
            return gradients
        if needs_dispatcher(present + grads):
            return super().backward(present, grads)
        return repeat_or_add(self.plans, None, present + grads, self._plan_backward)

    def _plan_backward(self, tensors: Any) -> Call:
        count = sum(self.is_present)
        given = [*self.with_absent(tensors[:count]), *tensors[count:]]
        plan = self.ops.backward.plan(given, self.attributes, self.wanted)
        return plan.compile(self.for_autograd(plan.made), pooled=True)


def call_like(
    ops: CustomOps, attributes: tuple[Any, ...], states: bool, in_place: bool, tensors: Tensors
) -> Call:
    """What `ops.dispatch` does, for tensors like these, in the present grad mode."""
    plan = (ops.update if in_place else ops.forward).plan(tensors, attributes, states)
    run = plan.compile([operand for operand in plan.made if operand.tensor is not None])
    if not needs_gradient(*tensors):
        return run
    call = _Planned(ops, tensors[: ops.input_count], attributes, run)
    # What Function.apply adds to this is for torch.func.
    return functools.partial(super(torch.autograd.Function, ops.function).apply, call)
