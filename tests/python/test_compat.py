"""The drop-in functions, against their formulas."""

import itertools

import torch
from torch.nn.functional import linear, silu, softplus

import formulas
from problems import DEVICE
from seqmix import ArgumentError, UnsupportedError
from seqmix.compat import fla
from seqmix.compat import mamba_ssm as ssm
from tensors import Case, flat, needs_cuda, never_waiting, randn

B, T, H, G, P, N, W = 2, 7, 4, 2, 3, 8, 3
C = H * P
SEQ_IDX = torch.tensor([[0, 0, 1, 2, 2, 2, 2], [0, 0, 0, 0, 0, 1, 1]], device=DEVICE).int()
RUNS = [(0, 0, 2), (0, 2, 3), (0, 3, 7), (1, 0, 5), (1, 5, 7)]


def positive(*shape):
    return randn(*shape).detach().sigmoid().requires_grad_()


def negative(*shape):
    return (-positive(*shape).detach()).requires_grad_()


def indices(*values):
    return torch.tensor(values, device=DEVICE, dtype=torch.int32)


class Convolution(Case):
    x, weight, bias = randn(B, C, T), randn(C, W), randn(C)

    def test_with_states(self):
        history, out = randn(B, C, W - 1), torch.empty(B, C, W - 1, device=DEVICE).double()
        got = ssm.causal_conv1d_fn(
            self.x, self.weight, self.bias, None, history, True, out, "swish"
        )
        wanted = silu(formulas.conv(self.x, self.weight, self.bias, history)), self.x[..., 1 - W :]
        self.assert_same_function(got, wanted, [self.x, self.weight, self.bias, history])
        self.assertIs(got[1], out)

    def test_seq_idx_separates_and_pads(self):
        seq_idx, wanted = SEQ_IDX.where(SEQ_IDX != 2, -1), torch.zeros_like(self.x)
        for row, start, end in RUNS[:2] + RUNS[3:]:
            part = self.x[row : row + 1, :, start:end]
            wanted[row, :, start:end] = formulas.conv(part, self.weight, self.bias)[0]
        got = ssm.causal_conv1d_fn(self.x, self.weight, self.bias, seq_idx)
        self.assert_same_function(got, wanted, [self.x, self.weight, self.bias])

    @torch.no_grad()
    def test_updates_of_any_buffer(self):
        whole = formulas.conv(self.x, self.weight)
        for length in (W - 1, W, W + 3):
            for ring in (False, True):
                with self.subTest(length=length, ring=ring):
                    state, parts = torch.zeros(B, C, length, device=DEVICE).double(), []
                    for start, part in (
                        (0, self.x[..., 0]),
                        (1, self.x[..., 1:5]),
                        (5, self.x[..., 5:]),
                    ):
                        seen = indices(start, start + 4) if ring else None
                        y = ssm.causal_conv1d_update(part, state, self.weight, cache_seqlens=seen)
                        parts.append(y.reshape(B, C, -1))
                    self.assert_close(torch.cat(parts, 2), whole)
                    newest = state[0].roll(-T, 1) if ring else state[0]
                    self.assert_close(newest, self.x[0, :, -length:])

    @torch.no_grad()
    def test_a_16_bit_state_is_updated_in_place(self):
        x, weight = self.x[..., :2].bfloat16(), self.weight.float()
        pool, slots = randn(3, C, W - 1).bfloat16(), indices(2, -1)
        wide = pool.float()
        with torch.autograd.profiler.profile() as profile:
            y = ssm.causal_conv1d_update(x, pool, weight, conv_state_indices=slots)
        self.assertNotIn("aten::index", {event.name for event in profile.function_events})
        wanted = ssm.causal_conv1d_update(x, wide, weight, conv_state_indices=slots)
        self.assertTrue(torch.equal(y, wanted) and torch.equal(pool.float(), wide))

    @torch.no_grad()
    def test_updates_of_chosen_states(self):
        for chosen in ([2, 0], [-1, 0], [2, -1], [-1, -1]):
            pool = randn(3, C, W - 1)
            after, wanted = pool.clone(), torch.zeros_like(self.x)
            for row, slot in enumerate(chosen):
                if slot >= 0:
                    wanted[row] = formulas.conv(self.x[[row]], self.weight, None, pool[[slot]])[0]
                    after[slot] = self.x[row, :, 1 - W :]
            y = ssm.causal_conv1d_update(
                self.x, pool, self.weight, conv_state_indices=indices(*chosen)
            )
            self.assert_close([y, pool], [wanted, after])


class Mamba2(Case):
    x, z, b, c = randn(B, T, H, P), randn(B, T, H, P), randn(B, T, G, N), randn(B, T, G, N)
    dt, A, D, bias, state = positive(B, T, H), negative(H), randn(H, P), randn(H), randn(B, H, P, N)
    leaves = (x, z, b, c, dt, A, D, bias, state)

    def formula(self, delta, state, where=slice(None)):
        given = (self.x, delta[..., None], self.b, self.c)
        x, delta, b, c = (each[where] for each in given)
        return formulas.selective(x, delta, self.A[:, None, None], b, c, state)

    def scan(self, **options):
        return ssm.mamba_chunk_scan_combined(self.x, self.dt, self.A, self.b, self.c, 64, **options)

    def test_the_defaults_activate_nothing(self):
        self.assert_same_function(self.scan(), self.formula(self.dt, 0)[0], self.leaves)

    def test_every_option(self):
        y, state = self.formula(softplus(self.dt + self.bias).clamp(0.7, 1.3), self.state)
        options = {"D": self.D, "z": self.z, "dt_bias": self.bias, "initial_states": self.state}
        got = self.scan(**options, dt_softplus=True, dt_limit=(0.7, 1.3), return_final_states=True)
        wanted = formulas.gated(y, self.x, self.D, self.z), state
        self.assert_same_function(got, wanted, self.leaves)

    def test_seq_idx(self):
        y, states = torch.zeros_like(self.x), []
        for row, start, end in RUNS:
            where = slice(row, row + 1), slice(start, end)
            y[where], state = self.formula(self.dt, 0 if start else self.state[[row]], where)
            states.append(state[0])
        got = self.scan(seq_idx=SEQ_IDX, initial_states=self.state, return_final_states=True)
        self.assert_same_function(got, [y, torch.stack(states)[[2, 4]]], self.leaves)
        given = *(each[:1] for each in (self.x, self.dt)), self.A, self.b[:1], self.c[:1], 64
        options = {"initial_states": self.state[:1], "return_varlen_states": True}
        got = ssm.mamba_chunk_scan_combined(
            *given, seq_idx=SEQ_IDX[:1], cu_seqlens=indices(0, 2, 3, 7), **options
        )
        self.assert_close(got, [y[:1], torch.stack(states[:3])])
        with self.assertRaisesRegex(UnsupportedError, "cu_seqlens"):
            ssm.mamba_chunk_scan_combined(*given, cu_seqlens=indices(0, 2, 3, 7), **options)
        with self.assertRaisesRegex(UnsupportedError, "cu_seqlens"):
            ssm.mamba_chunk_scan_combined(
                *given, seq_idx=SEQ_IDX[:1].cpu(), cu_seqlens=indices(0, 7).cpu(), **options
            )

    def test_the_whole_layer(self):
        filtered = C + 2 * G * N
        given = randn(B, T, 4 + C + filtered + H), randn(filtered, W), randn(filtered)
        norm, projection, bias = randn(C), randn(5, 2 + C), randn(5)
        z0, x0, z, xbc, dt = given[0].split([2, 2, C, filtered, H], -1)
        x, b, c = silu(formulas.conv(xbc.mT, *given[1:])).mT.split([C, G * N, G * N], -1)
        x, b, c = x.unflatten(2, (H, P)), b.unflatten(2, (G, N)), c.unflatten(2, (G, N))
        delta = softplus(dt + self.bias)[..., None]
        y = (formulas.selective(x, delta, self.A[:, None, None], b, c)[0] + self.D * x).flatten(2)

        def normalized(u):
            return formulas.rms(u.unflatten(2, (G, -1)), 1e-6).flatten(2) * norm

        for options, mixed in [
            ({}, y * silu(z)),
            ({"rmsnorm_weight": norm}, normalized(y) * silu(z)),
            ({"rmsnorm_weight": norm, "norm_before_gate": False}, normalized(y * silu(z))),
        ]:
            options |= {"outproj_weight": projection, "outproj_bias": bias, "ngroups": G}
            got = ssm.mamba_split_conv1d_scan_combined(
                *given, self.bias, self.A, self.D, 8, **options
            )
            wanted = linear(torch.cat([silu(z0) * x0, mixed], 2), projection, bias)
            self.assert_same_function(got, wanted, [*given, *self.leaves, norm, projection])

    def test_f16_does_not_overflow_before_the_norm(self):
        filtered = C + 2 * N
        zxbcdt = (60 * randn(B, T, C + filtered + H)).half()
        weights = [
            each.float()
            for each in (randn(filtered, W), randn(filtered), self.bias, self.A, self.D)
        ]
        got, wanted = (
            ssm.mamba_split_conv1d_scan_combined(
                each, *weights, 8, rmsnorm_weight=zxbcdt.new_ones(C)
            )
            for each in (zxbcdt, zxbcdt.float())
        )
        self.assertEqual(got.dtype, torch.float16)
        self.assert_close(got, wanted, 2e-2)

    def test_steps(self):
        x, z, b, c = (each[:, 0] for each in (self.x, self.z, self.b, self.c))
        dt, bias = self.dt[:, 0, :, None].expand(B, H, P), self.bias[:, None].expand(H, P)
        tied = dt, self.A[:, None, None].expand(H, P, N), bias
        free = randn(B, H, P), negative(H, P, N), randn(H, P)
        for (dt, A, bias), activate, with_gradient in [
            (tied, True, False),
            (tied, False, False),
            (free, True, False),
            (tied, True, True),
        ]:
            with torch.set_grad_enabled(with_gradient):
                delta = (softplus(dt + bias) if activate else dt + bias)[:, None]
                y, new = formulas.selective(
                    x[:, None], delta, A, b[:, None], c[:, None], self.state
                )
                # Its heads and channels cannot be viewed as one axis.
                state = self.state.transpose(1, 2).contiguous().transpose(1, 2)
                got = ssm.selective_state_update(state, x, dt, A, b, c, self.D, z, bias, activate)
                wanted = formulas.gated(y[:, 0], x, self.D, z), new
                self.assert_close([got, state], wanted)
        self.assert_same_function([got, state], wanted, self.leaves)

    def test_steps_of_chosen_states(self):
        x, b, c = (each[:, 0].detach().float() for each in (self.x, self.b, self.c))
        dt, A = self.dt[:, 0, :, None].detach().float(), self.A[:, None, None].detach().float()
        of_heads = dt.expand(B, H, P), A.expand(H, P, N)
        for scalars, dtype, transposed, chosen in itertools.product(
            (of_heads, [each.contiguous() for each in of_heads]),
            (torch.float32, torch.bfloat16),
            (False, True),
            ([3, 0], [-1, 2], [1, -7]),
        ):
            pool = randn(4, P, H, N, dtype=dtype).detach().transpose(1, 2)
            pool = pool if transposed else pool.contiguous()
            after, wanted = pool.clone(), torch.zeros_like(x)
            for row, slot in enumerate(chosen):
                if slot >= 0:
                    given = x[[row]], scalars[0][[row]], scalars[1], b[[row]], c[[row]]
                    state = after[slot : slot + 1]
                    wanted[row] = ssm.selective_state_update(state, *given, dt_softplus=True)[0]
            slots = indices(*chosen)
            with never_waiting():
                y = ssm.selective_state_update(
                    pool, x, *scalars, b, c, dt_softplus=True, state_batch_indices=slots
                )
            self.assert_close(y, wanted, 1e-5)
            self.assert_close(pool, after, 4 * torch.finfo(dtype).eps)

    def test_the_library_steps_chosen_states_in_place(self):
        x, b, c = (each[:, 0, 0].detach().float() for each in (self.x, self.b, self.c))
        A, pool = negative(P, N).detach().float(), randn(4, P, N, dtype=torch.bfloat16).detach()
        history, slots = pool.float(), indices(3, -1)
        with torch.autograd.profiler.profile() as profile:
            ssm.selective_state_update(pool, x, x, A, b, c, state_batch_indices=slots)
            ssm.causal_conv1d_update(x, history, A.new_ones(P, N + 1), conv_state_indices=slots)
        names = {event.name for event in profile.function_events}
        self.assertLess({"seqmix::mamba1_scan_update", "seqmix::conv_update"}, names)
        self.assertFalse({"aten::index", "aten::index_put_"} & names)

    @torch.no_grad()
    def test_a_step_of_a_16_bit_state(self):
        given = self.x[:, 0, 0], self.z[:, 0, 0], negative(P, N), self.b[:, 0, 0], self.c[:, 0, 0]
        given = [each.bfloat16() for each in given]
        narrow = self.state[:, 0].bfloat16()
        wide = narrow.double()
        got = ssm.selective_state_update(narrow, *given, dt_softplus=True)
        wanted = ssm.selective_state_update(
            wide, *(each.double() for each in given), dt_softplus=True
        )
        self.assert_close([got, narrow], [wanted, wide], 1e-2)
        self.assertEqual(got.dtype, torch.bfloat16)


class UncountedSequences(Case):
    """On a GPU or in a compiled graph, nothing reads seq_idx on the host."""

    tokens = 30
    rows = torch.arange(tokens, device=DEVICE)
    # The second row has more sequences than a row has room for.
    seq_idx = torch.stack([rows // 11, rows * 2 // 3]).int()

    def uncounted(self, function):
        compiled = torch.compile(function, fullgraph=True, backend="eager")
        return function if DEVICE == "cuda" else compiled

    def scan_inputs(self, batch):
        x, dt, b, c = (
            randn(batch, self.tokens, *shape) for shape in ((H, P), (H,), (G, N), (G, N))
        )
        return x, dt, negative(H), b, c

    def test_conv(self):
        leaves = x, weight, history = randn(B, C, self.tokens), randn(C, W), randn(B, C, W - 1)

        def conv(seq_idx):
            return ssm.causal_conv1d_fn(x, weight, None, seq_idx, history, True)

        self.assert_same_function(
            self.uncounted(conv)(self.seq_idx), conv(self.seq_idx.cpu()), leaves
        )

    def test_scan(self):
        given = self.scan_inputs(B)
        tensors = {"D": randn(H), "z": randn(B, self.tokens, H, P), "dt_bias": randn(H)}
        tensors["initial_states"] = randn(B, H, P, N)
        options = {"dt_softplus": True, "dt_limit": (0.3, 1.5), "return_final_states": True}

        def scan(seq_idx):
            return ssm.mamba_chunk_scan_combined(*given, 8, seq_idx=seq_idx, **tensors, **options)

        got, wanted = self.uncounted(scan)(self.seq_idx), scan(self.seq_idx.cpu())
        self.assert_same_function(got, wanted, [*given, *tensors.values()])
        given[0].detach()[:, 0] = torch.nan
        self.assertTrue(self.uncounted(scan)(self.seq_idx)[0][:, 11:].isfinite().all())

    def test_cu_seqlens_that_disagree_give_nan(self):
        given = self.scan_inputs(1)

        def scan(seq_idx, cu_seqlens):
            packing = {"seq_idx": seq_idx, "cu_seqlens": cu_seqlens, "return_varlen_states": True}
            return ssm.mamba_chunk_scan_combined(*given, 8, dt_softplus=True, **packing)

        seq_idx, good = self.seq_idx[:1], indices(0, 11, 22, 30)
        self.assert_close(self.uncounted(scan)(seq_idx, good), scan(seq_idx.cpu(), good.cpu()))
        for bad in (indices(0, 11, 23, 30), indices(0, 11, 30)):
            if DEVICE == "cuda":
                self.assertTrue(scan(seq_idx, bad)[0].isnan().all())
            else:
                self.assertRaisesRegex(ArgumentError, "offsets", self.uncounted(scan), seq_idx, bad)

    def check_graph(self, function, leaves, packings):
        def step(packing):
            y = flat(function(packing))[0]
            return y.detach(), *torch.autograd.grad(y, leaves, y.detach())

        self.check_replays(step, packings, 2e-2)

    @needs_cuda
    def test_a_graph_reads_seq_idx_anew(self):
        filtered = H * 16 + 2 * 16
        leaves = [
            randn(B, self.tokens, H * 16 + filtered + H, dtype=torch.bfloat16),
            *(randn(*shape, dtype=torch.float32) for shape in ((filtered, W), (filtered,), (H,))),
        ]
        rest = negative(H).detach().float(), randn(H, 16).detach().float(), 8
        self.check_graph(
            lambda seq_idx: ssm.mamba_split_conv1d_scan_combined(*leaves, *rest, seq_idx=seq_idx),
            leaves,
            [self.seq_idx.cpu(), self.seq_idx.cpu().flip(0), self.seq_idx.cpu() * 0],
        )

    @needs_cuda
    def test_a_graph_reads_cu_seqlens_anew(self):
        q, k, v = (randn(1, self.tokens, H, 32, dtype=torch.bfloat16) for _ in range(3))
        g, beta = negative(1, self.tokens, H).detach().float(), v[..., 0].detach().sigmoid()
        steps = g.mT, -g.mT, beta.mT
        bias, angles = randn(H, 32).detach().float(), v[..., :8].detach()
        for function in (
            lambda cu: fla.chunk_gated_delta_rule(
                q, k, v, g, beta, use_qk_l2norm_in_kernel=True, cu_seqlens=cu
            ),
            lambda cu: ssm.mamba3_siso_combined(q, k, v, *steps, bias, bias, angles, cu_seqlens=cu),
        ):
            self.check_graph(function, [q, k, v], [[0, 4, 30], [0, 17, 30]])


class Mamba1(Case):
    u, delta, z, A, D, bias = (
        randn(B, C, T),
        randn(B, C, T),
        randn(B, C, T),
        negative(C, N),
        randn(C),
        randn(C),
    )

    def formula(self, u, delta, b, c, z):
        y, state = formulas.selective(u.mT[..., None], delta.mT[..., None], self.A[:, None], b, c)
        return formulas.gated(y[..., 0].mT, u, self.D[:, None], z), state[:, :, 0]

    def test_each_form_of_b_and_c(self):
        constant, shared, grouped = randn(C, N), randn(B, N, T), randn(B, G, N, T)
        forms = [
            (constant, constant.expand(B, T, C, N)),
            (shared, shared.mT[:, :, None]),
            (grouped, grouped.permute(0, 3, 1, 2)),
        ]
        leaves = [self.u, self.delta, self.z, self.A, self.D, self.bias, constant, shared, grouped]
        for activate, ((b, plain_b), (c, plain_c)) in enumerate(
            zip(forms, forms[1:] + forms[2:], strict=True)
        ):
            given = (
                self.u,
                self.delta,
                self.A,
                b,
                c,
                self.D,
                self.z,
                self.bias,
                bool(activate),
                True,
            )
            delta = (softplus if activate else torch.clone)(self.delta + self.bias[:, None])
            wanted = self.formula(self.u, delta, plain_b, plain_c, self.z)
            self.assert_same_function(ssm.selective_scan_fn(*given), wanted, leaves)

    def test_the_whole_layer(self):
        given = (
            randn(B, 2 * C, T),
            randn(C, 1, W),
            randn(C),
            randn(2 + 2 * N, C),
            randn(C, 2),
            randn(5, C),
            randn(5),
        )
        options = {"B_proj_bias": randn(N), "c_rms_weight": randn(N), "dt_rms_weight": randn(C)}
        x, z = given[0].chunk(2, 1)
        u = silu(formulas.conv(x, given[1][:, 0], given[2]))
        low, b, c = linear(u.mT, given[3]).split([2, N, N], -1)
        b, c = b + options["B_proj_bias"], formulas.rms(c, 1e-6) * options["c_rms_weight"]
        delta = formulas.rms(linear(low, given[4]), 1e-6) * options["dt_rms_weight"]
        y, _ = self.formula(u, softplus(delta + self.bias).mT, b[:, :, None], c[:, :, None], z)
        got = ssm.mamba_inner_fn(*given, self.A, D=self.D, delta_bias=self.bias, **options)
        leaves = [*given, *options.values(), self.A, self.D, self.bias]
        self.assert_same_function(got, linear(y.mT, *given[5:]), leaves)

    def test_a_complex_a_is_refused(self):
        with self.assertRaisesRegex(UnsupportedError, "complex"):
            ssm.selective_scan_fn(self.u, self.delta, self.A * 1j, self.A, self.A)


class Mamba3(Case):
    v, z, d, angles = randn(B, T, H, P), randn(B, T, H, P), randn(H), randn(B, T, H, N // 4)
    steps = negative(B, H, T), positive(B, H, T), randn(B, H, T)

    def test_siso(self):
        q, k, biases = randn(B, T, G, N), randn(B, T, G, N), (randn(H, N), randn(H, N))
        keys = [
            (u.repeat_interleave(H // G, 2) + bias)[:, :, None]
            for u, bias in zip((q, k), biases, strict=True)
        ]
        y, phase, state, last_k = formulas.mamba3(
            *keys, self.v[:, :, None], *self.steps, self.angles, by_halves=False
        )
        y = formulas.gated(y[:, :, 0], self.v, self.d[:, None], self.z)
        outputs, states = [], None
        for part in (slice(4), slice(4, T)):
            given = (
                *(each[:, part] for each in (q, k, self.v)),
                *(each[..., part] for each in self.steps),
            )
            out, *states = ssm.mamba3_siso_combined(
                *given,
                *biases,
                self.angles[:, part],
                self.d,
                self.z[:, part],
                states,
                return_final_states=True,
            )
            outputs.append(out)
        leaves = [q, k, *biases, self.v, self.z, self.d, self.angles, *self.steps]
        wanted = y, phase, state, last_k[:, 0], self.v[:, -1]
        self.assert_same_function([torch.cat(outputs, 1), *states], wanted, leaves)

    def test_mimo(self):
        rank = 3
        q, k = randn(B, T, rank, G, N), randn(B, T, rank, G, N)
        biases, weight = (randn(H, rank, N), randn(H, rank, N)), randn(H, P)
        up, up_z, down = (randn(H, rank, P) for _ in range(3))
        keys = [
            u.repeat_interleave(H // G, 3) + bias.transpose(0, 1)
            for u, bias in zip((q, k), biases, strict=True)
        ]
        v, z = self.v[:, :, None] * up.transpose(0, 1), self.z[:, :, None] * up_z.transpose(0, 1)
        y, *states = formulas.mamba3(*keys, v, *self.steps, self.angles, by_halves=True)
        y = y + self.d[:, None] * v
        leaves = [
            q,
            k,
            *biases,
            self.v,
            self.z,
            self.d,
            self.angles,
            *self.steps,
            up,
            up_z,
            down,
            weight,
        ]

        def mimo(down, gate, **options):
            given = q, k, self.v, *self.steps, *biases, up, up_z, down, self.angles, self.d, gate
            return ssm.mamba3_mimo(*given, 16, 4, torch.float64, **options)

        def reduced(ranks):
            return (ranks * silu(z) * down.transpose(0, 1)).sum(2)

        wanted = reduced(y), *states, self.v[:, -1]
        self.assert_same_function(mimo(down, self.z, return_state=True), wanted, leaves)
        self.assert_same_function(mimo(None, None), y, leaves)
        got = mimo(
            down, self.z, fuse_pregate_headwise_rms_norm=True, outproj_norm_weight=weight.flatten()
        )
        self.assert_same_function(got, reduced(formulas.rms(y, 1e-5) * weight), leaves)


class DeltaRule(Case):
    q, k, v, beta, state = (
        randn(B, T, G, N),
        randn(B, T, G, N),
        randn(B, T, H, P),
        positive(B, T, H),
        randn(B, H, N, P),
    )
    functions = (
        (fla.chunk_gated_delta_rule, (H,)),
        (fla.fused_recurrent_gated_delta_rule, (H,)),
        (fla.chunk_kda, (H, N)),
        (fla.fused_recurrent_kda, (H, N)),
    )

    def test_the_defaults_activate_nothing(self):
        for function, gates in self.functions:
            g, k = negative(B, T, *gates), self.k / 4
            got = function(self.q, k, self.v, g=g, beta=self.beta)
            y, _ = formulas.delta_rule(
                self.q, k, self.v, g.reshape(B, T, H, -1), self.beta, 0, N**-0.5
            )
            self.assertIsNone(got[1])
            self.assert_same_function(got, y, [self.q, self.k, self.v, g, self.beta])

    def test_every_option(self):
        q, k = (u * (u.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for u in (self.q, self.k))
        flags = "output_final_state use_qk_l2norm_in_kernel use_gate_in_kernel state_v_first"
        flags = dict.fromkeys(f"{flags} use_beta_sigmoid_in_kernel allow_neg_eigval".split(), True)
        for function, gates in self.functions:
            for bound in [{}, {"lower_bound": -3.0}][: len(gates)]:
                g, A_log, bias = randn(B, T, *gates), randn(H), randn(*gates)
                raw, rate = (g + bias).reshape(B, T, H, -1), A_log.exp()[:, None]
                decay = -3 * (rate * raw).sigmoid() if bound else -rate * softplus(raw)
                y, state = formulas.delta_rule(
                    q, k, self.v, decay, 2 * self.beta.sigmoid(), self.state, 0.7
                )
                options = {
                    "A_log": A_log,
                    "dt_bias": bias.flatten(),
                    "initial_state": self.state.mT,
                }
                got = function(
                    self.q,
                    self.k,
                    self.v,
                    g=g,
                    beta=self.beta,
                    scale=0.7,
                    **flags,
                    **options,
                    **bound,
                )
                leaves = [self.q, self.k, self.v, g, self.beta, A_log, bias, self.state]
                self.assert_same_function(got, [y, state.mT], leaves)

    def test_cu_seqlens(self):
        given = self.q, self.k / 4, self.v, negative(B, T, H, N), self.beta
        options = {"initial_state": self.state, "output_final_state": True}
        packed = [each.flatten(0, 1)[None] for each in given]
        y, state = fla.chunk_kda(*packed, cu_seqlens=indices(0, T, 2 * T), **options)
        self.assert_close([y.view(self.v.shape), state], fla.chunk_kda(*given, **options))

    def test_no_argument_is_ignored(self):
        given = self.q, self.k, self.v, negative(B, T, H)
        for function, options, kind in [
            (fla.chunk_kda, {"return_intermediate_states": True}, UnsupportedError),
            (fla.chunk_kda, {"use_gate_in_kernel": True}, ArgumentError),
            (fla.chunk_kda, {"transpose_state_layout": True, "state_v_first": True}, ArgumentError),
            (fla.chunk_gated_delta_rule, {"cp_context": object()}, UnsupportedError),
            (fla.chunk_gated_delta_rule, {"head_first": True}, TypeError),
            (fla.chunk_gated_delta_rule, {"allow_neg_eigval": True}, ArgumentError),
            (fla.fused_recurrent_gated_delta_rule, {"gv": self.v}, UnsupportedError),
        ]:
            with self.assertRaisesRegex(kind, next(iter(options))):
                function(*given, beta=self.beta, **options)
