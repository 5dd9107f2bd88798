"""Slots, snapshots, chosen outputs and narrow states, from NumPy."""

import tempfile
import unittest
from pathlib import Path

import numpy

import seqmix
from problems import DEVICE, MIXERS, error, small_config
from seqmix import SKIP

context = seqmix.Context(DEVICE)
random = numpy.random.default_rng(0)
x = random.normal(size=(3, 4, 8))


def layer_of(mixer, dtype="f64"):
    return seqmix.Module(mixer, 8, dtype=dtype, context=context, **small_config(mixer))


def values(tensor):
    """A state in a GPU's memory is no NumPy array."""
    return tensor.numpy() if isinstance(tensor, seqmix.Tensor) else tensor


class Decoding(unittest.TestCase):
    def test_a_slot_continues_from_a_snapshot(self):
        for mixer in MIXERS:
            with self.subTest(mixer):
                layer = layer_of(mixer).for_inference()
                whole, pool = layer(x), seqmix.State(layer, 5)
                marks = [[SKIP, 1, SKIP], [SKIP] * 3, [SKIP] * 3]
                y = layer(x[:, :3], pool, state_indices=[4, SKIP, 0], snapshot_indices=marks)
                self.assertLess(error(y[::2], whole[::2, :3]), 1e-9)
                self.assertFalse(y[1].any())
                self.assertFalse(layer(x, pool, state_indices=[SKIP] * 3).any())
                tokens = numpy.stack([x[2, 3:], x[0, 2:3], x[1, :1]])
                y = layer(tokens, pool, state_indices=numpy.array([0, 1, 2], "i4"))
                self.assertLess(error(y[:, 0], whole[[2, 0, 1], [3, 2, 0]]), 1e-9)

    def test_an_operator_steps_slots(self):
        weight, pool = random.normal(size=(8, 4)), numpy.zeros((5, 3, 8))
        whole, states = seqmix.conv(x, weight, return_states=True, context=context)
        in_place = {"history_in": pool, "history_out": pool, "context": context}
        for t in range(4):
            y, _ = seqmix.conv(x[:, t : t + 1], weight, state_indices=[3, 0, SKIP], **in_place)
        self.assertLess(error(y[:2], whole[:2, 3:]), 1e-12)
        self.assertLess(error(pool[[3, 0]], states[:2]), 1e-12)
        self.assertFalse(pool[[1, 2, 4]].any())

    def test_chosen_outputs(self):
        layer = layer_of("mamba2")
        whole, state = layer(x), seqmix.State(layer, 3)
        self.assertIsNone(layer(x[:, :2], state, outputs="none"))
        self.assertLess(error(layer(x[:, 2:], state, outputs="last"), whole[:, 3:]), 1e-9)
        packed = layer(x.reshape(1, 12, 8), offsets=[0, 4, 8, 12], outputs="last")
        self.assertLess(error(packed, whole[:, 3:]), 1e-9)
        half = layer_of("mamba2", "f16")
        wide = half(x.astype("f2"), f32=True)
        self.assertEqual(wide.dtype, "f4")
        self.assertLess(error(wide, half(x.astype("f2"))), 2**-11)
        self.assertTrue((wide != wide.astype("f2")).any())

    def test_a_narrow_state_is_saved_in_its_type(self):
        layer, single = layer_of("gdn", "f32"), x.astype("f4")
        state = seqmix.State(layer, 3, dtype="f16")
        layer(single[:, :3], state)
        with tempfile.TemporaryDirectory() as folder:
            state.save(Path(folder) / "state")
            again = seqmix.State.load(layer, Path(folder) / "state")
        self.assertEqual(values(again.tensors["state"]).dtype, "f2")
        y = layer(single[:, 3:], state)
        self.assertTrue((layer(single[:, 3:], again) == y).all())
        self.assertLess(error(y, layer(single)[:, 3:]), 2e-3)

    def test_a_state_grows_unless_it_is_viewed(self):
        layer = layer_of("mamba3")
        whole, state = layer(x), seqmix.State(layer, 1)
        layer(x[:1, :1], state)
        view = state.tensors["state"]
        view = view if isinstance(view, seqmix.Tensor) else view[0]
        self.assertRaisesRegex(BufferError, "views", state.resize, 2)
        del view
        state.resize(2)
        y = layer(numpy.stack([x[0, 1:2], x[1, :1]]), state)
        self.assertLess(error(y[:, 0], whole[[0, 1], [1, 0]]), 1e-9)

    def test_bad_arguments_leave_the_state(self):
        layer = layer_of("mamba2")
        state = seqmix.State(layer, 3)
        for words, arguments in [
            ("state_indices", {"state_indices": [0, 1, 3]}),
            ("state_indices", {"state_indices": [0, 1, 1]}),
            ("must be integers", {"state_indices": [0.0, 1, 2]}),
            ("snapshot_indices", {"state_indices": [0, 1, 2], "snapshot_indices": [[0]]}),
            ("outputs is 'first'", {"outputs": "first"}),
        ]:
            with self.subTest(arguments), self.assertRaisesRegex(seqmix.ArgumentError, words):
                layer(x, state, **arguments)
        self.assertFalse(any(values(tensor).any() for tensor in state.tensors.values()))
        with self.assertRaisesRegex(seqmix.Error, "inference"):
            seqmix.Optimizer(layer.for_inference())
