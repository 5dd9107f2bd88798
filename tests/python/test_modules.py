"""The library's layers, models, states and training, from NumPy."""

import copy
import gc
import json
import tempfile
import unittest
from pathlib import Path

import numpy

import seqmix
from problems import MIXERS, VECTORS, error, read_vector, small_config

cpu = seqmix.Context("cpu")
random = numpy.random.default_rng(0)
x = random.normal(size=(2, 6, 8))


def layer_of(mixer, dtype="f64"):
    return seqmix.Module(mixer, 8, dtype=dtype, context=cpu, **small_config(mixer))


class Modules(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def test_a_checkpoint_of_transformers_gives_its_logits(self):
        _, tensors = read_vector(VECTORS / "model-hf-mamba2.safetensors")
        model = seqmix.Module.load(VECTORS / "model-hf-mamba2", context=cpu)
        self.assertLess(error(model(tensors["in"]["tokens"]), tensors["out"]["y"]), 1e-4)

    def test_metadata_is_saved_as_text(self):
        layer, text = seqmix.Module("mamba2", 64, context=cpu), ' "m³/s"\\\r\n🌧 '
        for key in ("", "débit", "gone"):
            layer.set_metadata(key, text)
        layer.set_metadata("gone", None)
        layer.save(self.folder / "layer")
        loaded = seqmix.Module.load(self.folder / "layer", context=cpu)
        self.assertEqual(loaded.metadata, {"": text, "débit": text})
        content = (self.folder / "layer").read_bytes()
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        self.assertEqual(header["__metadata__"]["débit"], text)
        for key, bad, cause in ("a", "\0", "null"), ("a", "\ud800", "UTF-8"), ("format", "", "own"):
            self.assertRaisesRegex(seqmix.ArgumentError, cause, layer.set_metadata, key, bad)
        self.assertRaisesRegex(TypeError, "not a str", layer.set_metadata, "a", 1)

    def test_frozen_parameters_stay(self):
        layer = seqmix.Module("mamba2", 64, context=cpu)
        layer.set_trainable("", False)
        layer.set_trainable("out_proj.", True)
        self.assertEqual(layer.trainable, ["out_proj.weight"])
        before = {name: numpy.array(value) for name, value in layer.parameters.items()}
        x, tape = numpy.ones((1, 3, 64), numpy.float32), seqmix.Tape(layer)
        layer.backward(tape, layer(x, tape=tape))
        seqmix.Optimizer(layer).step()
        moved = [name for name, value in layer.parameters.items() if (value != before[name]).any()]
        self.assertEqual(moved, layer.trainable)
        self.assertRaisesRegex(seqmix.ArgumentError, "no param", layer.set_trainable, "x", False)

    def test_steps_continue_a_sequence_across_a_restart(self):
        for mixer in MIXERS:
            with self.subTest(mixer):
                layer = layer_of(mixer)
                whole, state = layer(x), seqmix.State(layer, 2)
                first = layer(x[:, :4], state)
                layer.save(self.folder / "layer")
                state.save(self.folder / "state")
                again = seqmix.Module.load(self.folder / "layer", context=cpu)
                self.assertEqual(again.config, layer.config)
                state = seqmix.State.load(again, self.folder / "state")
                steps = [again(x[:, t : t + 1], state) for t in (4, 5)]
                self.assertLess(error(numpy.concatenate([first, *steps], 1), whole), 1e-9)
                self.assertEqual(seqmix.Module(**layer.config, context=cpu).config, layer.config)

    def test_gradients_are_those_of_finite_differences(self):
        layer = layer_of("mamba2")
        tape, weights, direction = seqmix.Tape(layer), *random.normal(size=(2, *x.shape))
        layer(x, tape=tape)
        slope = (layer.backward(tape, weights) * direction).sum()
        change = layer(x + 1e-6 * direction) - layer(x - 1e-6 * direction)
        self.assertAlmostEqual((change * weights).sum() / 2e-6, slope, 6)
        self.assertTrue(layer.gradients["A_log"].all())

    def test_a_model_learns_and_skips_a_bad_step(self):
        model = seqmix.Module("kdn", 8, head_size=4, inputs=8, outputs=1, dtype="f64", context=cpu)
        tape, optimizer, losses = seqmix.Tape(model), seqmix.Optimizer(model), []
        for _ in range(40):
            miss = model(x, tape=tape) - x[..., :1]
            losses.append((miss**2).mean())
            model.zero_gradients()
            model.backward(tape, miss)
            self.assertGreater(model.clip_gradients(1.0), 0)
            optimizer.step(learning_rate=0.02)
        self.assertLess(losses[-1], losses[0] / 10)
        model.gradients["input_proj.bias"][0] = numpy.nan
        self.assertRaises(seqmix.NotFiniteError, model.check_gradients)
        self.assertRaises(seqmix.NotFiniteError, optimizer.step)
        optimizer.save(self.folder / "optimizer")
        self.assertEqual(seqmix.Optimizer.load(model, self.folder / "optimizer").steps, 40)

    def test_training_with_dropout_repeats_across_a_restart(self):
        def train(model, optimizer, end, recompute):
            tape = seqmix.Tape(model)
            while optimizer.steps < end:
                y = model(x, tape=tape, dropout_seed=optimizer.steps + 1, recompute=recompute)
                model.zero_gradients()
                model.backward(tape, y)
                optimizer.step()
            return model(x)

        config = {"inputs": 8, "outputs": 1, "dropout": 0.5, **small_config("mamba2")}
        model = seqmix.Module("mamba2", 8, dtype="f64", context=cpu, **config)
        optimizer = seqmix.Optimizer(model)
        train(model, optimizer, 2, False)
        model.save(self.folder / "model")
        optimizer.save(self.folder / "optimizer")
        again = seqmix.Module.load(self.folder / "model", context=cpu)
        restarted = train(again, seqmix.Optimizer.load(again, self.folder / "optimizer"), 4, True)
        self.assertTrue((restarted == train(model, optimizer, 4, False)).all())
        member = model(x, dropout_seed=1)
        self.assertFalse((member == restarted).any())
        alone = model(x[1:], dropout_seed=1, dropout_counters=[range(6, 12)])
        self.assertLess(error(alone, member[1:]), 1e-9)

    def test_physical_units_and_the_gaps_of_r(self):
        config = {"inputs": 8, "outputs": 1, "context": cpu, **small_config("mamba2")}
        plain = seqmix.Module("mamba2", 8, dtype="f64", **config)
        model = seqmix.Module(
            "mamba2", 8, dtype="bf16", standardize=True, nan_is_missing=True, **config
        )
        model.set_parameter("input_mean", numpy.full(8, 1e4))
        filled, given, tape = x.copy(), (x + 1e4).astype("f4"), seqmix.Tape(model)
        filled[0, 2, 3], given.view("u4")[0, 2, 3] = 0, 0x7F8007A2  # a signalling NaN
        y = model(given, tape=tape, f32=True)
        self.assertLess(error(y, plain(filled)), 3e-2)
        self.assertEqual(numpy.argwhere(model.backward(tape, y) == 0).tolist(), [[0, 2, 3]])
        self.assertNotIn("input_mean", model.trainable)

    def test_a_file_names_only_the_new_fields_that_it_needs(self):
        for extra in {}, {"standardize": 1}, {"nan_is_missing": 1}, {"dropout": 0.1}:
            model = seqmix.Module("mamba2", 64, inputs=1, outputs=1, context=cpu, **extra)
            model.save(self.folder / "model")
            content = (self.folder / "model").read_bytes()
            header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
            saved = json.loads(header["__metadata__"]["seqmix.config"])
            new = saved.keys() & {"standardize", "nan_is_missing", "dropout"}
            self.assertEqual({name: saved[name] for name in new}, extra)

    def test_sequences_are_moved_and_reset(self):
        layer = layer_of("mamba2")
        state, other = seqmix.State(layer, 2), seqmix.State(layer, 3)
        layer(x, state)
        other.copy_from(state, [1, 0], [0, 2])
        other.reset([2])
        self.assertTrue((other.tensors["state"][0] == state.tensors["state"][1]).all())
        self.assertFalse(other.tensors["state"][1:].any())

    def test_a_view_keeps_its_module_alive_and_cannot_be_written(self):
        skip = layer_of("mamba2").parameters["D"]
        gc.collect()
        others = [layer_of("mamba2") for _ in range(3)]
        for other in others:
            other.set_parameter("D", numpy.zeros(4, "f4"))
        self.assertEqual((skip.tolist(), others[0].parameters["D"].tolist()), ([1] * 4, [0] * 4))
        self.assertRaises(ValueError, skip.fill, 0)

    def test_a_load_option_of_zero_is_stated(self):
        path, prefix = VECTORS / "model-hf-mamba2", "backbone.layers.0.mixer."
        self.assertGreater(seqmix.Module.load(path, prefix, context=cpu).config["eps"], 0)
        self.assertEqual(seqmix.Module.load(path, prefix, context=cpu, eps=0).config["eps"], 0)

    def test_bad_arguments(self):
        layer = layer_of("mamba2")
        (self.folder / "text").write_text("not a checkpoint")
        for call, kind, text in [
            (lambda: seqmix.Module.load(self.folder / "none", context=cpu), OSError, "none"),
            (
                lambda: seqmix.Module.load(self.folder / "text", context=cpu),
                seqmix.FormatError,
                "text",
            ),
            (lambda: layer.save(f"{self.folder}/a\0b"), seqmix.ArgumentError, "null character"),
            (lambda: seqmix.Module("lstm", 8, context=cpu), seqmix.ArgumentError, "'mamba2'"),
            (lambda: seqmix.Module("kdn", 8.5, context=cpu), seqmix.ArgumentError, "width is 8.5"),
            (lambda: seqmix.Module("kdn", 8, context=cpu, head=1), TypeError, "'head' is not"),
            (lambda: layer(x[..., :3]), seqmix.ArgumentError, "x has shape"),
            (lambda: layer(x, seqmix.Tape(layer)), TypeError, "not a seqmix.State"),
            (lambda: layer.backward(seqmix.Tape(layer), x), seqmix.ArgumentError, "tape"),
            (lambda: layer.set_parameter("E", x), seqmix.ArgumentError, "E"),
            (lambda: copy.copy(layer), TypeError, "cannot be copied"),
        ]:
            with self.subTest(text), self.assertRaisesRegex(kind, text):
                call()
