"""The layers of the delta rule.  The manual has their formulas."""

import torch
from torch import Tensor

from seqmix._errors import UnsupportedError
from seqmix.torch._layer import Layer, split_last
from seqmix.torch._ops import OPERATORS
from seqmix.torch._sequences import Sequences

_delta_scan, _kdn_scan = OPERATORS["delta_scan"], OPERATORS["kdn_scan"]
_conv, _isotropic_gain = OPERATORS["conv"], OPERATORS["isotropic_gain"]


class _DeltaRule(Layer):
    _last_projection = "o_proj"

    def _output(self, y: Tensor, gate: Tensor | None, activation: str) -> Tensor:
        heads = self.config["heads"]
        return self._norm(self.o_norm, y.flatten(2), z=gate, groups=heads, activation=activation)


class _DeltaNet(_DeltaRule):
    def _check_config(self) -> None:
        if self.config["layout"] or self.config["converted"]:
            raise UnsupportedError(
                "seqmix.torch's layers have flash-linear-attention's parameters, which is layout 0"
                " and not converted; for a model of transformers, use seqmix.torch.accelerate"
            )

    def _scan(self, x: Tensor, decay: Tensor, sequences: Sequences, **options: float) -> Tensor:
        config = self.config
        parts = [self.q_proj(x), self.k_proj(x), self.v_proj(x)]
        qkv = torch.cat(parts, -1)
        if config["omit_conv"]:
            # One tap leaves the silu, and a history of no rows.
            weight = qkv.new_ones(qkv.shape[-1], 1)
        else:
            filters = self.q_conv1d, self.k_conv1d, self.v_conv1d
            weight = torch.cat([each.weight for each in filters]).squeeze(1)
        qkv = sequences.run(_conv, {"history": "history"}, qkv, weight)
        q, k, v = qkv.split([part.shape[-1] for part in parts], -1)
        return sequences.scan(
            _delta_scan,
            "state",
            split_last(q, config["key_heads"]),
            split_last(k, config["key_heads"]),
            split_last(v, config["heads"]),
            decay,
            beta=self.b_proj(x),
            a_log=self.A_log,
            dt_bias=self.dt_bias.view(decay.shape[2:]),
            beta_max=config["beta_max"] or 1.0,
            qk_norm_eps=1e-6,
            **options,
        )


class GatedDeltaNet(_DeltaNet):
    """Gated DeltaNet, as in flash-linear-attention."""

    mixer = "gdn"

    def _mix(self, x: Tensor, sequences: Sequences) -> Tensor:
        y = self._scan(x, self.a_proj(x), sequences)
        gate = None if self.config["omit_gate"] else self.g_proj(x)
        return self._output(y, gate, self.config["gate_activation"] or "silu")


class KDA(_DeltaNet):
    """Kimi Delta Attention, as in flash-linear-attention."""

    mixer = "kda"

    def _mix(self, x: Tensor, sequences: Sequences) -> Tensor:
        decay = split_last(self.f_proj(x), self.config["heads"])
        y = self._scan(x, decay, sequences, **self._options("decay_bound"))
        return self._output(y, self.g_proj(x), "sigmoid")


class KDN(_DeltaRule):
    """The Kalman Delta Network: diagonal, unless `isotropic`."""

    mixer = "kdn"

    def _mix(self, x: Tensor, sequences: Sequences) -> Tensor:
        scan = self._isotropic if self.config["isotropic"] else self._diagonal
        return self._output(scan(x, sequences), self.g_proj(x), "sigmoid")

    def _isotropic(self, x: Tensor, sequences: Sequences) -> Tensor:
        heads, values = self.config["heads"], self.config["value_size"] or self.config["head_size"]
        keys, pack = heads * self.config["head_size"], self.qkv_pack
        qkv = torch.nn.functional.linear(x, pack.projection_weight)
        qkv = sequences.run(_conv, {"history": "history"}, qkv, pack.convolution_weight)
        low, omega, r = self.f_omega_r_proj(x).split([values, heads, heads], -1)
        retention = split_last(self.f_proj.get_submodule("1")(low), heads)
        decay = {"a_log": self.A_log, "dt_bias": split_last(self.dt_bias, heads)}
        beta = sequences.scan(
            _isotropic_gain,
            "variance",
            *(retention, omega + self.omega_proj.bias, r + self.r_proj.bias),
            **decay,
            precision=self.initial_precision_param,
            **self._options("omega_min", "r_min", "info_scale"),
        )
        return sequences.scan(
            _delta_scan,
            "state",
            *(split_last(part, heads) for part in qkv.split([keys, keys, heads * values], -1)),
            retention,
            **decay,
            beta=beta,
            qk_norm_eps=1e-6,
            scale=self.config["scale"],
        )

    def _diagonal(self, x: Tensor, sequences: Sequences) -> Tensor:
        heads = self.config["heads"]
        q, k, v = (
            split_last(sequences.conv(history, filters, projection(x)), heads)
            for history, projection, filters in (
                ("q_history", self.q_proj, self.q_conv1d),
                ("k_history", self.k_proj, self.k_conv1d),
                ("v_history", self.v_proj, self.v_conv1d),
            )
        )
        return sequences.scan(
            _kdn_scan,
            "state variance",
            *(q, k, v),
            split_last(self.f_proj(x), heads),
            split_last(self.omega_proj(x), heads),
            self.r_proj(x),
            self.A_log,
            split_last(self.dt_bias, heads),
            precision=self.initial_precision_param,
            zero_is_new=True,
            **self._options("omega_min", "r_min", "info_scale", "scale"),
        )
