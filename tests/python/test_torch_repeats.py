"""A call that repeats an earlier one's plan must notice all that differs."""

import gc
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import torch

from tensors import Case, randn, tensors_for

# isort: split
import seqmix
import seqmix.torch as ops
from problems import DEVICE


def norm(x, weight, z=None, eps=1e-5):
    y = x * (x.square().mean(2, keepdim=True) + eps).rsqrt() * weight
    return y if z is None else y * torch.nn.functional.silu(z)


class Repeats(Case):
    def test_layouts_and_attributes(self):
        x, other, weight = randn(1, 4, 4), randn(1, 4, 4), randn(4)
        eps = torch.tensor(0.5)

        def check(x):
            wanted = norm(x, weight, eps=eps.item())
            self.assert_same_function(ops.gated_norm(x, weight, eps=eps.item()), wanted, [x])
            self.assert_close(ops.gated_norm(x, weight, eps=eps), wanted)

        for each in (x, other, x.mT, torch._neg_view(x), x[:, :2], x[:, :1].expand(1, 4, 4), x):
            check(each)
        eps.fill_(2)
        check(x)

    def test_each_tensor_is_checked(self):
        inputs = tensors_for(seqmix.tables["mimo_scan"])
        wanted = ops.mimo_scan(**inputs)
        for name, tensor in inputs.items():
            with self.subTest(name):
                spread = torch.stack([tensor, -tensor], -1)[..., 0]
                for same in (spread, torch._neg_view(-tensor)):
                    got = ops.mimo_scan(**inputs | {name: same})
                    self.assert_same_function(got, wanted, [tensor])
                for bad in (tensor[1:], torch.zeros_like(tensor, dtype=torch.int64)):
                    self.assertRaises(seqmix.ArgumentError, ops.mimo_scan, **inputs | {name: bad})

    def test_another_optional_tensor_of_the_same_shape(self):
        inputs = tensors_for(seqmix.tables["mamba1_scan"])
        d, _ = inputs.pop("d"), inputs.pop("dt_bias")
        for name in ("d", "dt_bias"):
            got = ops.mamba1_scan(**inputs, **{name: d})
            both = {"d": torch.zeros_like(d), "dt_bias": torch.zeros_like(d), name: d}
            self.assert_same_function(got, ops.mamba1_scan(**inputs, **both), [d])

    def test_which_gradients_are_wanted(self):
        x, weight = randn(2, 3, 4), randn(4)
        for wanted in ((False, False), (True, False), (False, True), (True, True), (False, False)):
            given = [
                each.requires_grad_(flag) for each, flag in zip((x, weight), wanted, strict=True)
            ]
            for mode in (torch.no_grad, torch.inference_mode):
                with mode():
                    self.assertFalse(ops.gated_norm(*given).requires_grad)
            y = ops.gated_norm(*given)
            self.assertEqual(y.requires_grad, any(wanted))
            if any(wanted):
                self.assert_same_function(y, norm(*given), given)

    def test_which_outputs_have_gradients(self):
        x, weight = randn(2, 5, 4), randn(4, 3)
        y, history = ops.conv(x, weight, return_states=True)
        for _ in range(2):
            self.assert_same_function(history, x[:, -2:], [x, weight])
            self.assert_same_function(y, ops.conv(x, weight), [x, weight])

    def test_a_tensor_that_is_given_twice(self):
        x, z, weight = randn(2, 3, 4), randn(2, 3, 4), randn(4)
        for gate in (x, z, x):
            got = ops.gated_norm(x, weight, z=gate, gate_first=False)
            self.assert_same_function(got, norm(x, weight, gate), [x, z, weight])

    def test_autocast(self):
        x, weight = randn(2, 3, 4, dtype=torch.float32), randn(4, dtype=torch.float32)
        for given in (x, x.bfloat16()):
            for dtype in (None, torch.bfloat16, torch.float16, None):
                with torch.autocast(DEVICE, dtype, enabled=dtype is not None):
                    self.assertEqual(ops.gated_norm(given, weight).dtype, dtype or given.dtype)

    def test_a_tracer_and_a_transform(self):
        x, other, weight = (each.detach() for each in (randn(2, 3, 4), randn(2, 3, 4), randn(4)))
        wanted = ops.gated_norm(other, weight)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            traced = torch.jit.trace(lambda x: ops.gated_norm(x, weight), x, check_trace=False)
        self.assert_close(traced(other), wanted)
        functional = torch.func.functionalize(lambda x: ops.gated_norm(x, weight))
        self.assert_close(functional(other), wanted)

    def test_saved_tensors_may_come_back_in_another_layout(self):
        x, weight = randn(2, 4, 5), randn(4, 3)
        wanted = ops.conv(x.mT, weight)
        self.assert_same_function(ops.conv(x.mT, weight), wanted, [x, weight])
        with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.contiguous, lambda t: t):
            y = ops.conv(x.mT, weight)
        self.assert_same_function(y, wanted, [x, weight])

    def test_offsets_that_need_more_workspace(self):
        inputs = tensors_for(seqmix.tables["delta_scan"], B=1, T=200)
        del inputs["state_in"]
        for offsets in ([0, 200, 200, 200], [0, 1, 66, 200], [0, 67, 134, 200]):
            with torch.autograd.profiler.profile():
                wanted = ops.delta_scan(**inputs, offsets=offsets)
            got = ops.delta_scan(**inputs, offsets=torch.tensor(offsets))
            self.assert_same_function(got, wanted, inputs.values())

    def test_threads_share_a_plan(self):
        weight, inputs = randn(64), [randn(8, 300, 64) for _ in range(16)]

        def gradient(function, x):
            return torch.autograd.grad(function(x, weight).square().sum(), weight)[0]

        with ThreadPoolExecutor(4) as pool:
            got = list(pool.map(gradient, [ops.gated_norm] * len(inputs), inputs))
        self.assert_close(got, [gradient(norm, x) for x in inputs])

    def test_no_tensor_is_kept(self):
        gc.disable()
        self.addCleanup(gc.enable)
        for _ in range(2):
            inputs = tensors_for(seqmix.tables["mamba2_scan"], T=11)
            y, state = ops.mamba2_scan(**inputs, return_states=True)
            gradients = torch.autograd.grad(y.sum(), list(inputs.values()))
            with torch.no_grad():
                ops.mamba2_scan(**inputs, update_states=True)
            references = [weakref.ref(each) for each in (*inputs.values(), y, state, *gradients)]
            del inputs, y, state, gradients
            self.assertEqual([each() for each in references], [None] * len(references))
