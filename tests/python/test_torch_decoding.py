"""Slots, snapshots, narrow states and batch invariance, from PyTorch."""

import itertools

import torch

from tensors import Case, flat, needs_cuda, never_waiting, randn, tensors_for
from test_torch_layers import layer_of, shaken

# isort: split
import seqmix
import seqmix.torch as ops
from problems import DEVICE, MIXERS, OPERATORS, small_config
from seqmix import SKIP

WITH_STATES = [table for table in OPERATORS if table.states]


def beside(indices):
    return torch.tensor(indices, dtype=torch.int32, device=DEVICE)


def problem(table, dtype=torch.float64, **sizes):
    """The operator, and without gradients its other inputs and its states."""
    inputs = {name: each.detach() for name, each in tensors_for(table, dtype, **sizes).items()}
    states = {name: inputs.pop(name) for name in list(inputs) if name.endswith("_in")}
    return getattr(ops, table.name), inputs, states


def part(table, inputs, where):
    """Of those inputs that have a batch and time."""
    return {
        name: each[where] if table.fields[name].shapes[0][:2] == ("B", "T") else each
        for name, each in inputs.items()
    }


class Operators(Case):
    def test_slots_and_snapshots(self):
        for table, placed in itertools.product(WITH_STATES, (list, beside)):
            with self.subTest(table.name, placed=placed):
                op, inputs, pools = problem(table, B=3, S=5)
                chosen = {name: pool[[4, 2, 0]] for name, pool in pools.items()}
                y, *last = op(**inputs, **chosen, return_states=True)
                _, *early = op(
                    **part(table, inputs, (slice(3), slice(2))), **chosen, return_states=True
                )
                wanted = [pool.clone() for pool in pools.values()]
                for pool, after_all, after_two in zip(wanted, last, early, strict=True):
                    pool[4], pool[0], pool[1] = after_all[0], after_all[2], after_two[0]
                y[1] = 0
                got = op(
                    **inputs,
                    **pools,
                    update_states=True,
                    state_indices=placed([4, SKIP, 0]),
                    snapshot_indices=placed([[SKIP, 1, SKIP], [SKIP] * 3, [SKIP] * 3]),
                )
                self.assert_close([got, *pools.values()], [y, *wanted])

    def test_a_state_in_16_bits(self):
        tables = [table for table in WITH_STATES if "state_in" in table.fields]
        for table, dtype, tokens in itertools.product(tables, (torch.bfloat16, torch.half), (1, 5)):
            with self.subTest(table.name, dtype=dtype, tokens=tokens):
                op, inputs, states = problem(table, torch.float32, T=tokens)
                narrow = states["state_in"] = states["state_in"].to(dtype)
                y, state, *_ = op(**inputs, **states, return_states=True)
                got = op(**inputs, **states, update_states=True, state_indices=[0, 1])
                self.assert_close(got, y, 1e-5)
                self.assert_close(narrow, state, torch.finfo(dtype).eps / 2)

    def test_bad_indices_leave_the_state(self):
        op, inputs, states = problem(seqmix.tables["mamba2_scan"])
        before = states["state_in"].clone()
        for words, arguments in [
            (r"state_indices\[1\] is 2", {"state_indices": [0, 2]}),
            ("written twice", {"state_indices": [1, 1]}),
            ("state_indices has shape", {"state_indices": [0]}),
            ("state_indices is f32", {"state_indices": [0.0, 1.0]}),
            ("state_indices is torch.bool", {"state_indices": [True, False]}),
            ("needs state_indices", {"snapshot_indices": [[SKIP] * 3] * 2}),
            ("need update_states", {"state_indices": [0, 1], "update_states": False}),
        ]:
            with self.subTest(words), self.assertRaisesRegex(seqmix.ArgumentError, words):
                op(**inputs, **states, **{"update_states": True} | arguments)
        self.assertTrue(torch.equal(states["state_in"], before))

    def test_compiled_steps_of_slots(self):
        op, inputs, states = problem(seqmix.tables["conv"], T=1, S=3)

        def step(history, slots):
            return op(**inputs, history_in=history, update_states=True, state_indices=slots) * 2

        compiled = torch.compile(step, fullgraph=True, backend="aot_eager")
        ours, theirs = states["history_in"], states["history_in"].clone()
        for slots in map(beside, ([2, 0], [SKIP, 2])):
            self.assert_close([compiled(ours, slots), ours], [step(theirs, slots), theirs])

    def test_batch_invariance(self):
        def results(op, inputs, **options):
            first = next(iter(inputs))
            x = inputs[first].clone().requires_grad_()
            y = flat(op(**inputs | {first: x}, **options))[0]
            return y, torch.autograd.grad(y, x, y.detach())[0]

        self.assertFalse(ops.set_batch_invariant(True))
        self.addCleanup(ops.set_batch_invariant, False)
        for table in WITH_STATES:
            with self.subTest(table.name):
                op, inputs, states = problem(table, torch.float32, B=1, S=3, T=150)
                offsets = [0, 70, 71, 150]
                packed = results(op, inputs, **states, offsets=offsets)
                for s, (start, end) in enumerate(itertools.pairwise(offsets)):
                    where = slice(1), slice(start, end)
                    own = {name: each[s : s + 1] for name, each in states.items()}
                    alone = results(op, part(table, inputs, where), **own)
                    self.assertTrue(all(map(torch.equal, alone, (each[where] for each in packed))))


class Modules(Case):
    def setUp(self):
        self.addCleanup(torch.set_grad_enabled, True)
        torch.set_grad_enabled(False)

    def check_serving(self, module, x):
        whole, pool = module(x), module.new_state(5)
        marks = [[SKIP, 1, SKIP], [SKIP] * 3, [SKIP] * 3]
        y = module(x[:, :3], pool, state_indices=[4, SKIP, 0], snapshot_indices=marks)
        self.assert_close(y[::2], whole[::2, :3])
        tokens = torch.stack([x[2, 3:], x[0, 2:3], x[1, :1]])
        y = module(tokens, pool, state_indices=beside([0, 1, 2]))
        self.assert_close(y[:, 0], whole[[2, 0, 1], [3, 2, 0]])
        for tensor in pool.values():
            tensor[2] = 0
        packed = torch.cat([x[0, 3:], x[2]])[None]
        y = module(packed, pool, [0, 1, 5], state_indices=[4, 2])
        self.assert_close(y[0], torch.cat([whole[0, 3:], whole[2]]))

    def test_a_slot_continues_from_a_snapshot(self):
        for mixer, changes in itertools.product(MIXERS, ({}, {"isotropic": True, "mimo_rank": 2})):
            with self.subTest(mixer, **changes):
                self.check_serving(layer_of(mixer, **changes), randn(3, 4, 8))
        mixers = [{"mixer": mixer, **small_config(mixer)} for mixer in ("mamba2", "kdn")]
        model = ops.Model(mixers, 8, blocks=2, vocabulary=9, device=DEVICE, dtype=torch.float64)
        self.check_serving(shaken(model), torch.randint(9, (3, 4), device=DEVICE))

    def test_a_state_in_16_bits(self):
        x = randn(2, 6, 8, dtype=torch.float32)
        for mixer in MIXERS:
            with self.subTest(mixer):
                layer = layer_of(mixer, torch.float32)
                state = layer.new_state(2, torch.float16)
                steps = torch.cat([layer(token, state) for token in x.split(1, 1)], 1)
                self.assertEqual(state["state"].dtype, torch.float16)
                self.assert_close(steps, layer(x), 2e-3)

    def test_bad_arguments_leave_the_state(self):
        layer, x = layer_of("mamba2"), randn(2, 1, 8)
        pool = layer.new_state(3)
        for words, state, slots in [
            (r"state_indices\[1\] is 3", pool, [0, 3]),
            ("state is torch.bfloat16", pool | {"state": pool["state"].bfloat16()}, [0, 1]),
            ("numbers of slots", pool | {"state": pool["state"][:2]}, [0, 2]),
            ("new_state", {}, [0, 1]),
            ("new_state", None, [0, 1]),
        ]:
            with self.subTest(words), self.assertRaisesRegex(seqmix.ArgumentError, words):
                layer(x, state, state_indices=slots)
        with torch.enable_grad(), self.assertRaisesRegex(seqmix.ArgumentError, "no_grad"):
            layer(x, pool, state_indices=[0, 1])
        self.assertFalse(any(tensor.any() for tensor in pool.values()))

    @needs_cuda
    def test_a_graph_serves_changing_batches(self):
        for mixer in MIXERS:
            with self.subTest(mixer):
                layer, x = layer_of(mixer, torch.float32), randn(3, 1, 8, dtype=torch.float32)
                pool, twin = layer.new_state(4), layer.new_state(4)
                slots, graph = beside([SKIP] * 3), torch.cuda.CUDAGraph()
                with never_waiting():
                    layer(x, pool, state_indices=slots)
                with torch.cuda.graph(graph):
                    y = layer(x, pool, state_indices=slots)
                for chosen in ([3, 0, 1], [1, SKIP, 3], [2, 3, 0]):
                    slots.copy_(beside(chosen))
                    graph.replay()
                    wanted = layer(x, twin, state_indices=chosen)
                    self.assert_close([y, *pool.values()], [wanted, *twin.values()], 1e-5)
