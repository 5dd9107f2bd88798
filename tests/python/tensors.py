"""What the tests of PyTorch share."""

import contextlib
import unittest

import numpy
import torch

import seqmix.torch  # noqa: F401

# isort: split
from problems import DEVICE, draw, error

random = numpy.random.default_rng(0)
needs_cuda = unittest.skipUnless(DEVICE == "cuda", "SEQMIX_TEST_DEVICE is not cuda")
torch.manual_seed(0)
torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False


def randn(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, device=DEVICE, requires_grad=True)


def tensors_for(table, dtype=torch.float64, **sizes):
    def convert(array):
        tensor = torch.tensor(array, device=DEVICE)
        return tensor.to(dtype).requires_grad_() if tensor.is_floating_point() else tensor

    return {name: convert(array) for name, array in draw(table, random, **sizes).items()}


def flat(results):
    return (
        [each for each in results if each is not None]
        if isinstance(results, (tuple, list))
        else [results]
    )


@contextlib.contextmanager
def never_waiting():
    """Makes it an error for PyTorch to wait for a GPU."""
    if DEVICE == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        if DEVICE == "cuda":
            torch.cuda.set_sync_debug_mode("default")


class Case(unittest.TestCase):
    def assert_close(self, got, wanted, tolerance=1e-9):
        for index, pair in enumerate(zip(flat(got), flat(wanted), strict=True)):
            arrays = (torch.as_tensor(each).detach().double().cpu() for each in pair)
            self.assertLess(error(*arrays), tolerance, f"tensor {index}")

    def assert_same_function(self, got, wanted, inputs, tolerance=1e-9, *, retain_graph=True):
        """Their values and their gradients.  A compiled graph cannot be retained."""
        self.assert_close(got, wanted, tolerance)
        inputs = [each for each in inputs if each is not None and each.requires_grad]
        weights = [torch.randn_like(each) for each in flat(wanted)]
        gradients = [
            torch.autograd.grad(
                flat(outputs), inputs, weights, retain_graph=retain_graph, materialize_grads=True
            )
            for outputs in (got, wanted)
        ]
        self.assert_close(*gradients, tolerance)

    def check_replays(self, step, packings, tolerance):
        """STEP is captured with the first of PACKINGS on the GPU, and replayed for each.

        The results must be those with the packing on the CPU.  Nothing can wait in a capture, so
        this covers the library too.
        """
        on_cpu = [torch.as_tensor(each).int() for each in packings]
        packing, graph = on_cpu[0].cuda(), torch.cuda.CUDAGraph()
        with never_waiting():
            step(packing)
        with torch.cuda.graph(graph):
            captured = step(packing)
        for each in reversed(on_cpu):
            packing.copy_(each)
            graph.replay()
            self.assert_close(captured, step(each), tolerance)
