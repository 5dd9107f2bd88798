"""The Mamba layers.  The manual has their formulas."""

import functools

import torch
from torch import Tensor, nn

from seqmix.torch._layer import Layer, split_last
from seqmix.torch._ops import OPERATORS
from seqmix.torch._sequences import Sequences

_mamba2_scan, _mamba3_scan = OPERATORS["mamba2_scan"], OPERATORS["mamba3_scan"]
_mamba1_scan, _mimo_scan = OPERATORS["mamba1_scan"], OPERATORS["mimo_scan"]
_gated_norm = OPERATORS["gated_norm"]


def _times(tensor: Tensor, multiplier: float) -> Tensor:
    return tensor if multiplier in (0, 1) else tensor * multiplier


class Mamba1(Layer):
    """Mamba-1, as in mamba_ssm, whose `state_size` is 16.  `inner_eps` adds Jamba's norms."""

    mixer = "mamba1"

    def _inner_norm(self, name: str, rows: Tensor) -> Tensor:
        if not self.config["inner_eps"]:
            return rows
        if self.config["inner_norm_weights"]:
            weight = getattr(self, f"{name}_layernorm").weight
        else:
            weight = rows.new_ones(rows.shape[-1])
        return _gated_norm(rows, weight, eps=self.config["inner_eps"])

    def _mix(self, x: Tensor, sequences: Sequences) -> Tensor:
        u, z = self.in_proj(x).chunk(2, -1)
        u = sequences.conv("history", self.conv1d, u)
        parts = self.x_proj(u).split([self.config["dt_rank"], *[self.config["state_size"]] * 2], -1)
        low, b, c = (self._inner_norm(*pair) for pair in zip(("dt", "b", "c"), parts, strict=True))
        # The scan adds the bias in f32, unless an adapter has wrapped the projection.
        if type(self.dt_proj) is nn.Linear:
            dt, bias = nn.functional.linear(low, self.dt_proj.weight), self.dt_proj.bias
        else:
            dt, bias = self.dt_proj(low), None
        inputs = u, dt, self.A_log, b[:, :, None], c[:, :, None]
        return sequences.scan(_mamba1_scan, "state", *inputs, dt_bias=bias, d=self.D, z=z)


class _Mamba(Layer):
    """The two that have heads."""

    def _sizes(self) -> tuple[int, int, int, int]:
        """H, G, the heads' channels E, and those of b."""
        heads, groups = self.config["heads"], self.config["groups"]
        return heads, groups, heads * self.config["head_size"], groups * self.config["state_size"]

    def _skip(self) -> Tensor:
        return split_last(self.D, self.config["heads"]) if self.config["d_per_channel"] else self.D


class Mamba2(_Mamba):
    """Mamba-2, as in mamba_ssm."""

    mixer = "mamba2"

    def _mix(self, x: Tensor, sequences: Sequences) -> Tensor:
        config = self.config
        heads, groups, channels, keys = self._sizes()
        projected = self.in_proj(_times(x, config["in_multiplier"]))
        z, xbc, dt = projected.split([channels, channels + 2 * keys, heads], -1)
        multipliers = [config[f"{name}_multiplier"] for name in "xbc"]
        if any(multipliers):
            parts = zip(xbc.split([channels, keys, keys], -1), multipliers, strict=True)
            xbc = torch.cat([_times(part, multiplier) for part, multiplier in parts], -1)
        z = _times(z, config["z_multiplier"])
        x, b, c = sequences.conv("history", self.conv1d, xbc).split([channels, keys, keys], -1)
        y = sequences.scan(
            _mamba2_scan,
            "state",
            split_last(x, heads),
            _times(dt, config["dt_multiplier"]),
            self.A_log,
            split_last(b, groups),
            split_last(c, groups),
            dt_bias=self.dt_bias,
            d=self._skip(),
            z=split_last(z, heads) if config["omit_norm"] else None,
            **self._options("dt_min", "dt_max"),
        ).flatten(2)
        if not config["omit_norm"]:
            y = self._norm(
                self.norm, y, z=z, groups=config["norm_groups"], gate_first=config["gate_first"]
            )
        return y


class Mamba3(_Mamba):
    """Mamba-3, and with `mimo_rank` its MIMO form.  For mamba_ssm's, a_activation="heavy_tail"."""

    mixer = "mamba3"

    def _controls(self, x: Tensor, rounded: Tensor) -> Tensor:
        """in_proj's last columns.  In 16 bits, their errors would add up in the phase."""
        linear, count = self.in_proj, rounded.shape[-1]
        if rounded.element_size() > 2 or type(linear) is not nn.Linear:
            return rounded
        bias = None if linear.bias is None else linear.bias[-count:].float()
        with torch.autocast(x.device.type, enabled=False):
            return nn.functional.linear(x.float(), linear.weight[-count:].float(), bias)

    def _mix(self, x: Tensor, sequences: Sequences) -> Tensor:
        config, rank = self.config, self.config["mimo_rank"]
        heads, groups, channels, keys = self._sizes()
        controls = [heads, heads, heads, config["rotary_pairs"]]
        widths = [channels, channels, *[max(rank, 1) * keys] * 2, sum(controls)]
        z, u, b, c, rest = self.in_proj(x).split(widths, -1)
        b, c = (
            self._norm(norm, rows, groups=max(rank, 1) * groups).unflatten(
                -1, (rank, groups, -1) if rank else (groups, -1)
            )
            for norm, rows in ((self.B_norm, b), (self.C_norm, c))
        )
        scan = functools.partial(
            sequences.scan,
            _mimo_scan if rank else _mamba3_scan,
            "state phase last_k last_x",
            *(split_last(u, heads), *self._controls(x, rest).split(controls, -1), b, c),
            dt_bias=self.dt_bias,
            b_bias=self.B_bias if rank else self.B_bias.squeeze(1),
            c_bias=self.C_bias if rank else self.C_bias.squeeze(1),
            d=self._skip(),
            **self._options("a_activation", "a_floor"),
        )
        if rank:
            weight = split_last(self.norm.weight, heads) if config["output_norm"] else None
            ranks = {"mimo_x": self.mimo_x, "mimo_z": self.mimo_z, "mimo_o": self.mimo_o}
            y = scan(z=split_last(z, heads), **ranks, norm_weight=weight, eps=config["eps"])
        elif config["output_norm"]:
            y = self._norm(self.norm, scan().flatten(2), z=z, groups=heads)
        else:
            y = scan(z=split_last(z, heads))
        return y.flatten(2)
