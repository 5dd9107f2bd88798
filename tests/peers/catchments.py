#!/usr/bin/env python3
"""Trains a model of river flow, or an LSTM, for a given CPU time, and prints its skill.

The data is the folder data/ of the R package airGRdatasets, which the package rdata reads.  The
LSTM needs PyTorch.  Run this with OMP_NUM_THREADS=1.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy
import rdata
from numpy import ndarray

import seqmix

WINDOW, WARM_UP, BATCH = 730, 365, 8
# The inputs that vary, and how much less the constants count.
FORCINGS, DAMPING = 3, 3
# Days from the start of 1999 to the ends of 2010, 2013 and 2018.
TRAINED, VALIDATED, TESTED = 4383, 5479, 7305

# The dates are not needed.
CLASSES = {**rdata.conversion.DEFAULT_CLASS_MAP, "POSIXct": lambda values, _: values}

SMALL = {"width": 16, "blocks": 3, "heads": 2, "head_size": 8, "eps": 4}
# The config, and the range of the initial step sizes.
MIXERS = {
    "mamba2": (SMALL | {"state_size": 8, "omit_norm": True}, (0.05, 2)),
    "mamba3": (SMALL | {"state_size": 8, "rotary_pairs": 0}, (0.03, 2)),
    "kdn": (SMALL | {"blocks": 2, "heads": 1, "head_size": 16, "conv_width": 2}, (0.02, 1)),
}
# By the ends of the parameters' names.  The last three are KDN's: a small gain, and a large output
# to make up for it.
INITIAL = {"A_log": -0.7, "omega_proj.1.bias": -5, "r_proj.bias": 3, "o_norm.weight": 16}
# The first takes and gives standardised values.  The second gets the mixers' scales and output.
LSTMS = "lstm", "convex-lstm"

Predict = Callable[[ndarray], ndarray]
Step = Callable[[ndarray, ndarray, ndarray, float], None]
"""Takes x, the target, its weights and the learning rate.  The target may start later than x, whose
first days then only fill the state, without gradients."""


@dataclass
class Data:
    """Both are [catchment, day, feature], in physical units."""

    x: ndarray
    flow: ndarray

    def statistics(self, damping: float) -> tuple[ndarray, ...]:
        """The means and scales of x and of the flow.  Those of the constants are made larger."""
        x, flow = (each[:, :TRAINED].astype("f8") for each in (self.x, self.flow))
        scale = x.std((0, 1))
        scale[FORCINGS:] *= damping
        of_flow = numpy.nanmean(flow, (0, 1)), numpy.nanstd(flow, (0, 1))
        return tuple(each.astype("f4") for each in (x.mean((0, 1)), scale, *of_flow))


def read_catchment(path: Path) -> tuple[ndarray, ndarray]:
    (catchment,) = rdata.read_rda(path, constructor_dict=CLASSES).values()
    days, meta, heights = catchment["TS"], catchment["Meta"], catchment["Hypso"]
    forcings = days[["Ptot", "Temp", "Evap"]].to_numpy("f8")
    place = numpy.log(meta["Area"][0]), meta["Coor"]["X"][0], meta["Coor"]["Y"][0]
    attributes = *place, heights[50], heights[90] - heights[10], *forcings[:TRAINED].mean(0)
    x = numpy.hstack([forcings, numpy.tile(attributes, (len(days), 1))])
    flow = days[["Qmmd"]].to_numpy("f8")
    # R's NA is a signalling NaN, of which NumPy would warn.
    return x.astype("f4"), numpy.where(numpy.isnan(flow), numpy.nan, flow).astype("f4")


def make_mixer(name: str, seed: int, data: Data) -> tuple[Predict, Step]:
    config, steps = MIXERS[name]
    cpu = seqmix.Context("cpu")
    sizes = {"inputs": data.x.shape[2], "outputs": 1, "standardize": True}
    model = seqmix.Module(name, seed=seed, context=cpu, **sizes, **config)
    mean, scale, flow_mean, _ = data.statistics(DAMPING)
    model.set_parameter("input_mean", mean)
    model.set_parameter("input_scale", scale)
    for key, value in model.parameters.items():
        if key.endswith("dt_bias"):
            model.set_parameter(key, numpy.log(numpy.expm1(numpy.geomspace(*steps, len(value)))))
        for end, initial in INITIAL.items():
            if key.endswith(end):
                model.set_parameter(key, numpy.full(len(value), initial, "f4"))
    optimizer, tape, one = seqmix.Optimizer(model), seqmix.Tape(model), numpy.ones((), "f4")

    def flow_of(y: ndarray) -> ndarray:
        return flow_mean * numpy.exp(2 * numpy.arcsinh(y))

    def step(x: ndarray, target: ndarray, weight: ndarray, rate: float) -> None:
        state, first = seqmix.State(model, len(x)), WINDOW - target.shape[1]
        model(x[:, :first], state, outputs="none")
        y = model(x[:, first:], state, tape=tape)
        flow = flow_of(y)
        gradients = seqmix.squared_error_backward(
            flow,
            target,
            weight=numpy.broadcast_to(weight, target.shape),
            grad_loss=one,
            wanted=["prediction"],
            context=cpu,
        )
        model.zero_gradients()
        model.backward(tape, gradients["prediction"] * 2 * flow / numpy.sqrt(1 + y * y))
        model.clip_gradients(1)
        optimizer.step(learning_rate=rate, beta2=0.95, weight_decay=0.1)

    return lambda x: flow_of(model(x)), step


def make_lstm(name: str, seed: int, data: Data) -> tuple[Predict, Step]:
    import torch

    torch.manual_seed(seed)
    torch.set_flush_denormal(True)
    lstm, head = torch.nn.LSTM(data.x.shape[2], 64, batch_first=True), torch.nn.Linear(64, 1)
    lstm.bias_hh_l0.data[64:128] = 3  # the forget gate starts open
    parameters = [*lstm.parameters(), *head.parameters()]
    optimizer = torch.optim.AdamW(parameters)
    is_convex = name == "convex-lstm"
    statistics = data.statistics(DAMPING if is_convex else 1)
    mean, scale, flow_mean, flow_scale = map(torch.from_numpy, statistics)

    def forward(x: ndarray, first: int = 0) -> torch.Tensor:
        inputs = (torch.from_numpy(x) - mean) / scale
        with torch.no_grad():
            state = lstm(inputs[:, :first])[1] if first else None
        y = head(lstm(inputs[:, first:], state)[0])
        return flow_mean * (2 * y.asinh()).exp() if is_convex else y * flow_scale + flow_mean

    def step(x: ndarray, target: ndarray, weight: ndarray, rate: float) -> None:
        known = torch.from_numpy(~numpy.isnan(target))
        errors = forward(x, WINDOW - target.shape[1]) - torch.from_numpy(target).nan_to_num()
        optimizer.zero_grad()
        (errors.square() * torch.from_numpy(weight))[known].mean().backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1)
        optimizer.param_groups[0]["lr"] = rate
        optimizer.step()

    return torch.no_grad()(lambda x: forward(x).numpy()), step


def train(step: Step, data: Data, peak_rate: float, seed: int, options: argparse.Namespace) -> int:
    """Returns the number of steps."""
    random = numpy.random.default_rng(seed)
    weights = 1 / (numpy.nanstd(data.flow[:, :TRAINED], 1, keepdims=True) + 0.1) ** 2
    start, count = time.process_time(), 0
    while (spent := (time.process_time() - start) / options.seconds) < 1:
        basins = random.integers(len(data.x), size=BATCH)
        firsts = random.integers(TRAINED - WINDOW + 1, size=BATCH)
        windows = basins[:, None], firsts[:, None] + numpy.arange(WINDOW)
        target = data.flow[windows]
        target[:, :WARM_UP] = numpy.nan
        rate = peak_rate * min(0.01 + spent / 0.05, (1 - spent) / 0.95)
        step(data.x[windows], target[:, options.untaped :], weights[basins], rate)
        count += 1
    return count


def median_nse(simulated: ndarray, observed: ndarray) -> float:
    squares = numpy.nanmean((simulated - observed) ** 2, 1)
    return float(numpy.median(1 - squares / numpy.nanvar(observed, 1)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="+", choices=[*LSTMS, *MIXERS])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--untaped", type=int, default=320, help="days of warm-up with no gradient")
    options = parser.parse_args()
    if not (paths := sorted(options.folder.glob("*.rda"))):
        parser.error(f"{options.folder} has no .rda file")
    data = Data(*map(numpy.stack, zip(*map(read_catchment, paths), strict=True)))
    periods = (WARM_UP, TRAINED), (TRAINED, VALIDATED), (VALIDATED, TESTED)
    print("model", "seed", "steps", "training", "validation", "test", sep="\t")
    for name in options.models:
        for seed in options.seeds:
            make, peak_rate = (make_lstm, 0.01) if name in LSTMS else (make_mixer, 0.02)
            predict, step = make(name, seed, data)
            steps = train(step, data, peak_rate, seed, options)
            flow = predict(data.x)
            scores = (median_nse(flow[:, a:b], data.flow[:, a:b]) for a, b in periods)
            print(name, seed, steps, *(f"{score:.3f}" for score in scores), sep="\t", flush=True)


if __name__ == "__main__":
    main()
