"""The operators on NumPy arrays and DLPack tensors."""

import inspect
import subprocess
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor

import numpy

import seqmix
from problems import OPERATORS, VECTORS, draw, error, read_vector

cpu = seqmix.Context("cpu")
random = numpy.random.default_rng(0)


class Foreign:
    """Another package's tensor."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


class Operators(unittest.TestCase):
    x, weight = random.normal(size=(2, 5, 3)), random.normal(size=(3, 4))

    def test_known_answers(self):
        count = 0
        for table in OPERATORS:
            for path in VECTORS.glob(f"{table.name}-*.safetensors"):
                count += 1
                with self.subTest(path.name):
                    self.check_vector(table, *read_vector(path))
        self.assertGreater(count, 10)

    def check_vector(self, table, metadata, tensors):
        def field(name, side):
            return next(each for each in (f"{name}_{side}", name) if each in table.fields)

        given = {field(name, "in"): array for name, array in tensors["in"].items()}
        for each in table.attributes:
            if each.name in metadata:
                text = metadata[each.name]
                given[each.name] = text if each.choices else number_in(text)
        outputs = {
            field(k, "out"): numpy.full_like(v, numpy.nan) for k, v in tensors["out"].items()
        }
        getattr(seqmix, table.name)(**given, **outputs, context=cpu)
        for name, wanted in tensors["out"].items():
            self.assertLess(error(outputs[field(name, "out")], wanted), 1e-6, name)
        grads = {f"grad_{field(name, 'out')}": array for name, array in tensors["dout"].items()}
        gradients = getattr(seqmix, f"{table.name}_backward")(**given, **grads, context=cpu)
        for name, wanted in tensors["din"].items():
            self.assertLess(error(gradients[field(name, "in")], wanted), 1e-6, name)

    def test_every_operator_agrees_with_the_oracle_through_dlpack(self):
        oracle = seqmix.Context("oracle")
        for table in OPERATORS:
            with self.subTest(table.name):
                function, inputs = getattr(seqmix, table.name), draw(table, random)
                states = {"return_states": True} if table.states else {}
                wanted = as_tuple(function(**inputs, **states, context=oracle))
                foreign = {k: Foreign(numpy.asfortranarray(v)) for k, v in inputs.items()}
                got = as_tuple(function(**foreign, **states, context=cpu))
                self.assertEqual(len(got), len(table.outputs))
                self.assertLess(max(map(error, got, wanted)), 1e-9)
                self.assertLessEqual(set(table.fields), set(inspect.signature(function).parameters))
                self.assertIn(table.inputs[0].name, function.__doc__)

    def test_views_are_used_in_place(self):
        whole = seqmix.conv(self.x, self.weight, context=cpu)
        wide, history = numpy.zeros((2, 5, 6)), numpy.zeros((2, 3, 3))
        backwards = self.x[:, ::-1].copy()[:, ::-1]
        for t in range(5):
            now = numpy.s_[:, t : t + 1]
            states = {"history_in": history, "history_out": history}
            seqmix.conv(backwards[now], self.weight, y=wide[now][..., ::2], **states, context=cpu)
        self.assertLess(error(wide[..., ::2], whole), 1e-12)
        self.assertFalse(wide[..., 1::2].any())

    def test_packed_and_empty_sequences(self):
        row = self.x.reshape(1, 10, 3)
        y, history = seqmix.conv(
            row, self.weight, offsets=[0, 5, 5, 10], return_states=True, context=cpu
        )
        self.assertLess(
            error(y.reshape(2, 5, 3), seqmix.conv(self.x, self.weight, context=cpu)), 1e-12
        )
        self.assertEqual(history.shape, (3, 3, 3))
        self.assertEqual(seqmix.conv(self.x[:, :0], self.weight, context=cpu).shape, (2, 0, 3))

    def test_an_absent_state_has_a_gradient_if_it_is_wanted(self):
        given = {"x": self.x, "weight": self.weight, "grad_y": self.x, "context": cpu}
        zeros = seqmix.conv_backward(**given, history_in=numpy.zeros((2, 3, 3)))
        absent = seqmix.conv_backward(**given, wanted=["history_in"])
        self.assertEqual(list(absent), ["history_in"])
        self.assertLess(error(absent["history_in"], zeros["history_in"]), 1e-12)

    def test_bad_arguments(self):
        frozen = numpy.zeros_like(self.x)
        frozen.flags.writeable = False
        records = numpy.zeros((2, 5, 3), "f8,i4")["f0"]
        for changes, kind, text in [
            ({"weight": self.weight[:2]}, ValueError, r"conv: weight has shape \[2,4\]"),
            ({"weight": self.weight.astype("f4")}, ValueError, "weight is f32, but must be f64"),
            ({"x": self.x[0]}, seqmix.ArgumentError, r"x has shape \[5,3\], but must be \[B,T,C\]"),
            ({"x": self.x.astype(">f8")}, seqmix.ArgumentError, "x is >f8"),
            ({"x": self.x.tolist()}, TypeError, "x is a list"),
            ({"x": None}, TypeError, "x is a NoneType"),
            ({"x": numpy.ma.array(self.x)}, seqmix.ArgumentError, "masked"),
            ({"x": records}, seqmix.ArgumentError, "not whole elements"),
            ({"x": self.x.reshape(2, 5, 3, 1, 1, 1, 1)}, seqmix.ArgumentError, "rank 7"),
            ({"x": Foreign(self.x.astype("c16"))}, seqmix.ArgumentError, "x has a type"),
            ({"y": frozen}, seqmix.ArgumentError, "read-only"),
            ({"y": self.x}, seqmix.ArgumentError, "y is written, but overlaps x"),
            ({"activation": "tanh"}, seqmix.ArgumentError, "one of 'none', 'silu'"),
            ({"x": self.x[:1], "offsets": [0, 2.5, 5]}, seqmix.ArgumentError, "integers"),
            ({"x": self.x[:1], "offsets": [0, 4]}, seqmix.ArgumentError, "offsets ends at 4"),
            ({"stride": 2}, TypeError, "stride"),
        ]:
            with self.subTest(text), self.assertRaisesRegex(kind, text):
                seqmix.conv(**{"x": self.x, "weight": self.weight, "context": cpu, **changes})

    def test_threads_share_a_context(self):
        table = seqmix.tables["mamba2_scan"]
        problems = [draw(table, random, T=100 + 20 * index) for index in range(16)]

        def scan(inputs):
            return seqmix.mamba2_scan(**inputs, context=cpu).tobytes()

        with ThreadPoolExecutor(4) as pool:
            self.assertEqual(list(pool.map(scan, problems)), list(map(scan, problems)))


def number_in(text):
    return int(text) if text.lstrip("-").isdigit() else float(text)


class Contexts(unittest.TestCase):
    def test_a_device_is_used_or_refused(self):
        self.assertIn("bf16", cpu.device.dtypes)
        with self.assertRaisesRegex(seqmix.Error, "tpu"):
            seqmix.Context("tpu")
        with self.assertRaisesRegex(seqmix.ArgumentError, "threads is -1"):
            seqmix.Context("cpu", threads=-1)
        with self.assertRaisesRegex(TypeError, "'thread' is not a field"):
            seqmix.Context("cpu", thread=1)
        with self.assertRaisesRegex(seqmix.UnsupportedError, "stream"):
            cpu.set_stream(0)

    def test_the_workspace_can_be_released(self):
        seqmix.mamba2_scan(**draw(seqmix.tables["mamba2_scan"], random, T=40), context=cpu)
        self.assertEqual(cpu.last_path, "chunked")
        self.assertGreater(cpu.workspace_bytes, 0)
        cpu.release_workspace()
        self.assertEqual(cpu.workspace_bytes, 0)

    def test_importing_loads_nothing(self):
        program = "import seqmix, sys; assert not {'torch', 'seqmix._library'} & set(sys.modules)"
        subprocess.run([sys.executable, "-B", "-c", program], check=True)
