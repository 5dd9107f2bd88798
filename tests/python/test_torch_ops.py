"""The custom ops, with the rest of PyTorch."""

import os
from concurrent.futures import ThreadPoolExecutor

import torch
from torch.autograd.forward_ad import dual_level, make_dual
from torch.utils._python_dispatch import TorchDispatchMode

from tensors import Case, flat, needs_cuda, randn, tensors_for

# isort: split
import seqmix
import seqmix.torch as ops
from problems import DEVICE, OPERATORS

SCAN = seqmix.tables["mamba2_scan"]


def function_of(table):
    """Of a dict of inputs, returning every output."""
    function = getattr(ops, table.name)
    states = {"return_states": True} if table.states else {}
    return lambda inputs: function(**inputs, **states)


class EveryOperator(Case):
    def each(self, check):
        for table in OPERATORS:
            with self.subTest(table.name):
                check(table, function_of(table))

    def test_gradcheck(self):
        def check(table, function):
            inputs = tensors_for(table)
            torch.autograd.gradcheck(
                lambda *values: function(dict(zip(inputs, values, strict=True))),
                tuple(inputs.values()),
                fast_mode=True,
            )

        self.each(check)

    def test_opcheck(self):
        def check(table, function):
            inputs = tensors_for(table, torch.float32)
            given = [inputs.get(field.name) for field in table.inputs]
            attributes = [field.default for field in table.attributes]
            op = getattr(torch.ops.seqmix, table.name)
            torch.library.opcheck(op, (*given, *attributes, *[True][: len(table.states)]))
            if table.states:
                given = [None if each is None else each.detach() for each in given]
                update = getattr(torch.ops.seqmix, f"{table.name}_update")
                checks = ("test_schema", "test_faketensor")
                torch.library.opcheck(update, (*given, *attributes, None, None), test_utils=checks)

        self.each(check)

    def test_results_are_the_oracles(self):
        oracle = seqmix.Context("oracle")

        def check(table, function):
            inputs = tensors_for(table, T=70)
            states = {"return_states": True} if table.states else {}
            on_host = {name: tensor.detach().cpu() for name, tensor in inputs.items()}
            wanted = getattr(seqmix, table.name)(**on_host, **states, context=oracle)
            self.assert_close(function(inputs), wanted)

        self.each(check)

    def test_a_mode_sees_the_ops_and_changes_no_bit(self):
        class Watcher(TorchDispatchMode):
            def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
                seen.add(op.name())
                return op(*arguments, **keywords or {})

        def results(function, inputs):
            outputs = flat(function(inputs))
            leaves = [each for each in inputs.values() if each.requires_grad]
            return *outputs, *torch.autograd.grad(outputs, leaves, outputs)

        def check(table, function):
            inputs = tensors_for(table)
            results(function, inputs)
            with Watcher():
                watched = results(function, inputs)
            self.assertLess({f"seqmix::{table.name}", f"seqmix::{table.name}_backward"}, seen)
            self.assertTrue(all(map(torch.equal, watched, results(function, inputs))))

        seen = {"aten::detach"}
        self.each(check)

    def test_autocast_and_16_bit_parameters(self):
        def check(table, function):
            narrow = tensors_for(table, torch.bfloat16)
            inputs = {k: v.float() if v.is_floating_point() else v for k, v in narrow.items()}
            wanted = function(inputs)
            with torch.autocast(DEVICE, torch.bfloat16):
                got = function(inputs)
            if flat(wanted)[0].dim() and table.results[0].types.name == "CALL":
                self.assertEqual(flat(got)[0].dtype, torch.bfloat16)
            self.assert_close(got, wanted, 1.5e-2)
            self.assert_close(function(narrow), wanted, 1.5e-2)
            flat(got)[0].sum().backward()
            self.assertEqual(narrow[table.inputs[0].name].grad.dtype, torch.bfloat16)

        self.each(check)

    @torch.no_grad()
    def test_states_are_updated_in_place(self):
        def check(table, function):
            for tokens in (1, 5) if table.states else ():
                inputs = tensors_for(table, T=tokens)
                wanted = function(inputs)
                y = getattr(ops, table.name)(**inputs, update_states=True)
                states = [inputs[field.name.replace("_out", "_in")] for field in table.states]
                self.assert_close([y, *states], wanted)

        self.each(check)


class WithPyTorch(Case):
    def test_compile_with_any_length_and_layout(self):
        weight = randn(4, 3)

        def mix(x, offsets):
            y, history = ops.conv(x.sin(), weight, offsets=offsets, return_states=True)
            return ops.gated_norm(y, weight[:, 0], z=x) * 2, history

        backend = "inductor" if DEVICE == "cuda" else "aot_eager"
        compiled = torch.compile(mix, fullgraph=True, dynamic=True, backend=backend)
        for tokens in (7, 12):
            x, offsets = randn(1, 4, tokens), torch.tensor([0, 2, tokens], device=DEVICE).int()
            self.assert_same_function(
                compiled(x.mT, offsets), mix(x.mT, offsets), [x, weight], retain_graph=False
            )

    def test_an_output_may_be_changed_in_place(self):
        x, weight = randn(2, 4, 5), randn(4, 3)
        got, wanted = ops.conv(x.mT, weight).mT.mul_(2), 2 * ops.conv(x.mT, weight).mT
        self.assert_same_function(got, wanted, [x, weight])

    def test_the_profiler_names_the_op(self):
        x, weight = randn(1, 2, 4), randn(4, 3)
        ops.conv(x, weight)
        with torch.autograd.profiler.profile() as profile:
            ops.conv(x, weight)
        self.assertIn("seqmix::conv", [event.name for event in profile.function_events])

    def test_checkpointing(self):
        inputs = tensors_for(SCAN)
        for reentrant in (False, True):
            wanted = torch.autograd.grad(ops.mamba2_scan(**inputs).sum(), inputs["x"])
            inputs["x"].grad = None
            torch.utils.checkpoint.checkpoint(
                lambda x: ops.mamba2_scan(**inputs | {"x": x}), inputs["x"], use_reentrant=reentrant
            ).sum().backward()
            self.assert_close(inputs["x"].grad, wanted)

    def test_what_has_no_gradient_says_so(self):
        inputs = tensors_for(SCAN)
        with self.assertRaisesRegex(seqmix.UnsupportedError, "second derivative"):
            torch.autograd.grad(ops.mamba2_scan(**inputs).sum(), inputs["x"], create_graph=True)
        with self.assertRaisesRegex(seqmix.UnsupportedError, "update_states"):
            ops.mamba2_scan(**inputs, update_states=True)
        x, weight = randn(1, 2, 4).detach(), randn(4, 3).detach()
        with self.assertRaisesRegex(seqmix.UnsupportedError, "forward-mode"), dual_level():
            ops.conv(make_dual(x, x), weight)
        with self.assertRaisesRegex(seqmix.UnsupportedError, "forward-mode"):
            torch.func.jvp(lambda x: x + ops.conv(x, weight), (x,), (x,))

    def test_autograd_sees_a_state_that_was_overwritten(self):
        inputs = tensors_for(SCAN)
        y = ops.mamba2_scan(**inputs)
        with torch.no_grad():
            ops.mamba2_scan(**inputs, update_states=True)
        self.assertRaisesRegex(RuntimeError, "inplace", y.sum().backward)

    def test_bad_arguments(self):
        inputs = tensors_for(SCAN, torch.float32)
        for changes, text in [
            ({"b": inputs["b"][:1]}, r"mamba2_scan: b has shape \[1,3,1,4\]"),
            ({"x": inputs["x"][0]}, "x has shape"),
            ({"c": inputs["c"].half()}, "c is f16, but must be f32"),
            ({"a_log": inputs["a_log"].double()}, "a_log is f64"),
            ({"d": inputs["d"].bool()}, "d is torch.bool"),
            ({"dt_min": -1.0}, "dt_min is -1"),
            ({"offsets": [0, 3]}, "offsets needs a batch of 1"),
        ]:
            with self.subTest(text), self.assertRaisesRegex(seqmix.ArgumentError, text):
                ops.mamba2_scan(**inputs | changes)

    def test_threads_need_no_lock(self):
        problems = [tensors_for(SCAN, T=100 + 20 * index) for index in range(12)]

        def gradient(inputs):
            return torch.autograd.grad(ops.mamba2_scan(**inputs).square().sum(), inputs["b"])[0]

        with ThreadPoolExecutor(4) as pool:
            self.assert_close(list(pool.map(gradient, problems)), list(map(gradient, problems)))

    def test_calls_use_pytorchs_threads(self):
        self.addCleanup(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(3)
        x = torch.ones(4, 2000, 256).exp()
        threads = set(os.listdir("/proc/self/task"))
        ops.conv(x, torch.ones(256, 4))
        self.assertLessEqual(set(os.listdir("/proc/self/task")), threads)

    def test_dlpack_goes_both_ways_without_a_copy(self):
        x, weight = randn(2, 5, 4, dtype=torch.bfloat16).detach(), randn(4, 3).detach().float()
        y = seqmix.conv(x, weight, context=seqmix.Context(DEVICE))
        shared = torch.from_dlpack(y)
        self.assertTrue(torch.equal(shared, ops.conv(x, weight)))
        shared.zero_()
        self.assertFalse(y.numpy().any())


@needs_cuda
class OnCuda(Case):
    def test_a_training_step_is_captured_in_a_graph(self):
        inputs = tensors_for(SCAN, torch.bfloat16, T=200, P=64, N=64)

        def step():
            y = ops.mamba2_scan(**inputs)
            return y.detach(), *torch.autograd.grad(y.sum(), list(inputs.values()))

        step()
        self.assertEqual(ops.last_path("cuda"), "tensor-core")
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            captured = step()
        inputs["x"].detach().normal_()
        graph.replay()
        self.assert_close(captured, step())

    def packed_inputs(self, table, dtype):
        sizes = {"B": 1, "S": 4, "T": 200, "C": 64, "P": 64, "N": 64, "K": 64, "V": 64}
        return tensors_for(table, dtype, **sizes)

    def test_a_graph_reads_offsets_anew(self):
        packings = [[0, 3, 3, 4, 200], [0, 65, 130, 199, 200], [0, 200, 200, 200, 200]]
        for table in (table for table in OPERATORS if table.states):
            inputs, function = self.packed_inputs(table, torch.bfloat16), function_of(table)

            def step(offsets, inputs=inputs, function=function):
                outputs = function(inputs | {"offsets": offsets})
                detached = [each.detach() for each in outputs]
                return *detached, *torch.autograd.grad(outputs, list(inputs.values()), detached)

            with self.subTest(table.name):
                self.check_replays(step, packings, 1e-2)

    def test_bad_offsets_give_nan(self):
        inputs = self.packed_inputs(SCAN, torch.bfloat16)
        offsets = torch.tensor([0, 3, 2, 10**6, 200], device=DEVICE)
        y = ops.mamba2_scan(**inputs, offsets=offsets)
        for result in (y, *torch.autograd.grad(y, list(inputs.values()), torch.ones_like(y))):
            self.assertTrue(result.isnan().all())

    def test_dlpack_offsets_stay_on_the_gpu(self):
        x, weight, context = randn(1, 5, 4).detach(), randn(4, 3).detach(), seqmix.Context("cuda")
        good, bad = (torch.tensor([0, end, 5], device=DEVICE).int() for end in (2, 7))
        y = torch.from_dlpack(seqmix.conv(x, weight, offsets=good, context=context))
        self.assert_close(y, ops.conv(x, weight, offsets=[0, 2, 5]))
        y = torch.from_dlpack(seqmix.conv(x, weight, offsets=bad, context=context))
        self.assertTrue(y.isnan().all())

    def test_calls_follow_the_current_stream_and_do_not_wait(self):
        inputs = tensors_for(SCAN, torch.float32, T=200)
        wanted, busy = ops.mamba2_scan(**inputs), torch.cuda.Stream()
        x = torch.zeros_like(inputs["x"])
        torch.cuda.synchronize()
        for _ in range(2):
            with torch.cuda.stream(busy), torch.no_grad():
                x.zero_()
                torch.cuda._sleep(10**9)
                got = ops.mamba2_scan(**inputs | {"x": x.copy_(inputs["x"])})
            waited = busy.query()
            busy.synchronize()
        self.assertFalse(waited)
        self.assert_close(got, wanted)

    def test_the_current_gpu_need_not_be_the_tensors(self):
        if torch.cuda.device_count() < 2:
            self.skipTest("there is one GPU")
        x, weight = randn(2, 5, 4), randn(4, 3)
        y = ops.conv(x.cuda(1), weight.cuda(1))
        self.assertEqual((y.device.index, torch.cuda.current_device()), (1, 0))
        self.assert_same_function(y.cuda(0), ops.conv(x, weight), [x, weight])

    def test_tensors_on_two_devices_are_refused(self):
        inputs = tensors_for(SCAN)
        for name in ("x", "b"):
            with self.assertRaisesRegex(seqmix.ArgumentError, f"{name} is"):
                ops.mamba2_scan(**inputs | {name: inputs[name].cpu()})
