"""Known answers, and small random calls of any operator, drawn from its table."""

import json
import os
from pathlib import Path

import numpy

import seqmix

DEVICE = os.environ.get("SEQMIX_TEST_DEVICE", "cpu")
TESTS = Path(__file__).resolve().parent.parent
VECTORS = TESTS / "tool" / "vectors"
OPERATORS = [table for table in seqmix.tables.values() if table.is_operator]
MIXERS = list(seqmix.tables["layer_config"].fields["mixer"].choices)
SIZES = {"B": 2, "S": 2, "T": 3, "C": 4, "W": 3, "W-1": 2, "H": 2, "G": 1, "P": 3, "N": 4, "R": 1}


def draw(table, random, **sizes):
    """Each input but the offsets, in f64."""
    sizes = SIZES | sizes
    inputs = {}
    for field in table.inputs:
        shape = [sizes.get(axis, 2) for axis in field.shapes[0]]
        if (table.name, field.name) == ("gated_norm", "weight"):
            shape = [sizes["C"]]
        values = random.normal(0, 0.5, shape)
        if field.role.name == "INDICES":
            inputs[field.name] = random.integers(sizes["C"], size=shape)
        elif field.name in ("variance_in", "omega", "r", "beta", "phase_in"):
            inputs[field.name] = numpy.exp(values) / 2
        elif field.name == "levels":
            inputs[field.name] = random.uniform(0.1, 0.9, shape)
        elif field.name not in ("offsets", "kappa"):
            inputs[field.name] = -abs(values) if field.name == "log_decay" else values
    return inputs


def small_config(mixer, **changes):
    config = {"head_size": 4, "state_size": 4, **changes}
    fields = seqmix.tables["layer_config"].fields
    return {name: value for name, value in config.items() if mixer in fields[name].mixers}


def read_vector(path):
    """The metadata, and the tensors in f64 by their prefixes: in, out, dout and din."""
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    metadata, groups = header.pop("__metadata__"), {}
    for key, entry in header.items():
        first, end = entry["data_offsets"]
        kind = {"BF16": "<u2", "F16": "<f2", "F32": "<f4", "F64": "<f8", "I64": "<i8"}[
            entry["dtype"]
        ]
        array = numpy.frombuffer(data[start + first : start + end], kind).reshape(entry["shape"])
        if kind == "<u2":
            array = (array.astype("u4") << 16).view("f4")
        group, _, name = key.partition(".")
        groups.setdefault(group, {})[name] = array.astype("i8" if kind == "<i8" else "f8")
    return metadata, groups


def error(got, wanted):
    """The manual's measure."""
    got, wanted = (numpy.asarray(each, "f8") for each in (got, wanted))
    assert got.shape == wanted.shape, (got.shape, wanted.shape)
    floor = 0.01 * max(wanted.size, 1) ** 0.5
    return numpy.linalg.norm(got - wanted) / max(numpy.linalg.norm(wanted), floor)
