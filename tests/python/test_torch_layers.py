"""The nn.Modules compute what the library's own layers and models do."""

import copy
import tempfile
from pathlib import Path

import torch

from tensors import Case, needs_cuda, randn

# isort: split
import seqmix
from problems import DEVICE, MIXERS, VECTORS, read_vector, small_config
from seqmix.torch import Layer, Mamba2, Model

KINDS = {kind.mixer: kind for kind in vars(seqmix.torch).values() if hasattr(kind, "mixer")}
cpu = seqmix.Context("cpu")

# Between them, every field leaves its default.
VARIANTS = [
    {},
    {"isotropic": True, "mimo_rank": 2},
    {"heads": 6, "groups": 2, "conv_width": 2, "conv_bias": False, "eps": 0.1, "norm_groups": 3}
    | {"in_proj_bias": True, "out_proj_bias": True, "d_per_channel": True, "gate_first": False}
    | {"dt_min": 0.3, "dt_max": 0.9, "rotary_pairs": 2, "output_norm": True, "a_floor": 0.8}
    | {"a_activation": "heavy_tail", "omega_min": 0.2, "r_min": 0.3, "info_scale": 2, "scale": 3}
    | {
        "value_size": 3,
        "key_heads": 2,
        "beta_max": 2,
        "decay_bound": 3,
        "gate_activation": "sigmoid",
    },
    {"omit_norm": True, "in_multiplier": 0.5, "z_multiplier": 2, "x_multiplier": 3}
    | {"b_multiplier": 0.7, "c_multiplier": 1.5, "dt_multiplier": 0.2, "rotary_pairs": 0}
    | {"omit_gate": True, "omit_conv": True},
    {
        "isotropic": True,
        "value_size": 3,
        "omega_min": 0.2,
        "r_min": 0.3,
        "info_scale": 2,
        "scale": 3,
    }
    | {"mimo_rank": 1, "inner_eps": 0.1, "dt_rank": 3, "inner_size": 5},
    {"inner_eps": 0.1, "inner_norm_weights": True, "dt_rank": 2}
    | {"mimo_rank": 3, "groups": 2, "output_norm": True, "eps": 0.1, "d_per_channel": True},
]


def shaken(module):
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.3)
    return module


def layer_of(mixer, dtype=torch.float64, **changes):
    return shaken(KINDS[mixer](8, device=DEVICE, dtype=dtype, **small_config(mixer, **changes)))


class Layers(Case):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.file = Path(folder.name) / "module.safetensors"

    def check_against_library(self, module, x, offsets=None):
        module.save(self.file)
        twin = seqmix.Module.load(self.file, context=cpu)
        tape, state = seqmix.Tape(twin), {}
        twin_state = seqmix.State(twin, len(offsets) - 1 if offsets else len(x))
        y = module(x, state, offsets)
        self.assert_close(y, twin(x.detach().cpu(), twin_state, offsets=offsets, tape=tape))
        self.assertEqual(set(state), set(twin_state.tensors))
        self.assert_close(list(state.values()), [twin_state.tensors[name] for name in state])
        weights = torch.randn_like(y)
        twin.backward(tape, weights.cpu())
        names, parameters = zip(*module.named_parameters(), strict=True)
        gradients = torch.autograd.grad(y, parameters, weights)
        self.assert_close(gradients, [twin.gradients[name] for name in names])

    def test_every_mixer_and_field(self):
        varied = {"mixer", "dtype", "seed", "width", *small_config("mamba2")}.union(*VARIANTS)
        self.assertRaisesRegex(seqmix.UnsupportedError, "layout", layer_of, "gdn", layout=1)
        self.assertEqual(
            varied | {"layout", "converted"}, set(seqmix.tables["layer_config"].fields)
        )
        for mixer in MIXERS:
            for index, changes in enumerate(VARIANTS):
                with self.subTest(mixer=mixer, variant=index):
                    layer = layer_of(mixer, **changes)
                    self.check_against_library(layer, randn(1, 9, 8), [0, 2, 2, 9])

    def test_a_state_continues_a_sequence(self):
        x = randn(2, 7, 8)
        for mixer in MIXERS:
            with self.subTest(mixer):
                layer, state = layer_of(mixer), {}
                parts = torch.cat([layer(part, state) for part in x.split([4, 1, 2], 1)], 1)
                self.assert_same_function(parts, layer(x), [x, *layer.parameters()])
                with torch.no_grad():
                    state = {}
                    steps = torch.cat([layer(token, state) for token in x.split(1, 1)], 1)
                self.assert_close(steps, parts)

    def test_autocast_and_16_bits(self):
        x = randn(2, 20, 8, dtype=torch.bfloat16)
        for mixer in MIXERS:
            with self.subTest(mixer):
                narrow = layer_of(mixer, torch.bfloat16)
                layer = copy.deepcopy(narrow).float()
                with torch.autocast(DEVICE, torch.bfloat16):
                    cast = layer(x.float())
                self.assert_close([cast, narrow(x)], [layer(x.float())] * 2, 3e-2)

    def test_f16_does_not_overflow_before_the_norm(self):
        x = randn(1, 20, 8, dtype=torch.float16)
        for mixer in MIXERS:
            layer = layer_of(mixer, torch.float16)
            self.assert_close(layer(x), copy.deepcopy(layer).float()(x.float()), 2e-2)
        narrow = layer_of("mamba2", torch.float16)
        narrow.in_proj.weight.detach()[: -narrow.config["heads"]].mul_(200)
        layer = copy.deepcopy(narrow).float()
        with torch.autocast(DEVICE, torch.float16):
            cast = layer(x.float())
        self.assert_close([narrow(x), cast], [layer(x.float())] * 2, 2e-2)

    def test_models(self):
        common = {"device": DEVICE, "dtype": torch.float64, "blocks": 2, **small_config("mamba2")}
        tokens = torch.randint(11, (2, 5), device=DEVICE)
        for config, x in [
            ({"inputs": 3, "outputs": 2, "mlp_width": 5}, randn(2, 5, 3)),
            ({"vocabulary": 11}, tokens),
            ({"vocabulary": 11, "tied_head": True}, tokens),
        ]:
            with self.subTest(config):
                model = shaken(Model("mamba2", 8, **common, **config))
                self.check_against_library(model, x)
                again = Model.load(self.file, device=DEVICE, dtype=torch.float64)
                self.assert_close(again(x), model(x))

    def test_physical_units_gaps_and_dropout(self):
        config = {"standardize": True, "nan_is_missing": True, "dropout": 0.5, "mlp_width": 5}
        config |= {"inputs": 3, "outputs": 2, **small_config("mamba2")}
        model = shaken(Model("mamba2", 8, device=DEVICE, dtype=torch.float64, **config))
        for statistic in model.buffers():
            statistic.uniform_(0.5, 2)
        x = randn(2, 5, 3).detach()
        x[0, 1, 2], model.input_scale[0] = torch.nan, 0
        self.assertFalse(torch.equal(model(x), model(x)))
        model.save(self.file)
        again = Model.load(self.file, device=DEVICE, dtype=torch.float64)
        self.assert_close(again(x), seqmix.Module.load(self.file, context=cpu)(x.cpu()))
        again.config["dropout"] = 0
        self.check_against_library(again, x)

    def test_a_cast_leaves_the_statistics(self):
        model = Model("mamba2", 64, inputs=1, outputs=1, standardize=True, device=DEVICE)
        model.output_mean.fill_(101325)
        for dtype in torch.bfloat16, torch.float16:
            model.to(dtype).save(self.file)
            saved = seqmix.Module.load(self.file, context=cpu)
            self.assertEqual(saved.parameters["output_mean"].tolist(), [101325])
            x = torch.ones(1, 2, 1)
            for y in model(x.to(DEVICE)).detach().cpu(), torch.as_tensor(saved(x)):
                self.assertLess((y - 101325).abs().max(), 10)

    def test_a_load_and_a_save_keep_metadata_and_lineage(self):
        for kind, config in (Layer, {}), (Model, {"inputs": 1, "outputs": 1}):
            source = seqmix.Module("mamba2", 64, context=cpu, **config)
            source.set_metadata("units", "m³/s")
            source.save(self.file)
            shaken(kind.load(self.file)).save(self.file)
            again = seqmix.Module.load(self.file, context=cpu)
            self.assertEqual((again.metadata, again.lineage), (source.metadata, source.lineage))

    def test_mixed_blocks_and_the_names_of_fla(self):
        mixers = [{"mixer": "gdn", "eps": 0.1}, {"mixer": "mamba2", "state_size": 3}]
        config = {"blocks": 3, "vocabulary": 11, "mlp_width": 5, "head_size": 4}
        source = seqmix.Module(mixers, 8, **config, fla_names=True, dtype="f64", context=cpu)
        for name, values in source.parameters.items():
            source.set_parameter(name, torch.randn(values.shape))
        source.save(self.file)
        model = Model.load(self.file, device=DEVICE, dtype=torch.float64)
        tokens = torch.randint(11, (2, 5), device=DEVICE)
        self.assert_close(model(tokens), source(tokens.cpu()))
        self.check_against_library(model, tokens)

    def test_a_checkpoint_of_transformers_gives_its_logits(self):
        _, tensors = read_vector(VECTORS / "model-hf-mamba2.safetensors")
        model = Model.load(VECTORS / "model-hf-mamba2", device=DEVICE)
        tokens = torch.tensor(tensors["in"]["tokens"], device=DEVICE)
        self.assert_close(model(tokens), tensors["out"]["y"], 1e-4)
        layer = Layer.load(VECTORS / "model-hf-mamba2", "backbone.layers.0.mixer.")
        self.assertIsInstance(layer, Mamba2)

    def test_the_seed_is_pytorchs(self):
        def weights(seed):
            torch.manual_seed(seed)
            return Mamba2(8, head_size=4).in_proj.weight

        self.assertTrue(torch.equal(weights(1), weights(1)))
        self.assertFalse(torch.equal(weights(1), weights(2)))

    def test_saving_refuses_to_drop_an_adapter(self):
        layer = layer_of("mamba2")
        layer.in_proj.adapter = torch.nn.Parameter(torch.ones(1))
        self.assertRaisesRegex(seqmix.ArgumentError, "in_proj.adapter", layer.save, self.file)

    def test_compile_with_a_state(self):
        layer, x = layer_of("mamba2"), randn(2, 5, 8)
        compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
        state = {}
        first = compiled(x[:, :4], state)
        self.assert_same_function(
            first, layer(x[:, :4]), [x, *layer.parameters()], retain_graph=False
        )
        with torch.no_grad():
            state = {name: tensor.clone() for name, tensor in state.items()}
            wanted = {}
            self.assert_close(compiled(x[:, 4:], state), layer(x, wanted)[:, 4:])
            self.assert_close(list(state.values()), list(wanted.values()))

    @needs_cuda
    @torch.no_grad()
    def test_decoding_is_captured_in_a_graph(self):
        x = randn(2, 4, 8)
        for mixer in MIXERS:
            layer, state, token = layer_of(mixer), {}, x[:, :1].clone()
            steps, graph = [layer(token, state)], torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                y = layer(token, state)
            for t in range(1, 4):
                token.copy_(x[:, t : t + 1])
                graph.replay()
                steps.append(y.clone())
            self.assert_close(torch.cat(steps, 1), layer(x))

    @needs_cuda
    def test_a_packed_training_step_is_replayed_for_other_offsets(self):
        x = randn(1, 150, 8, dtype=torch.float32)
        for mixer in MIXERS:
            layer = layer_of(mixer, torch.float32)

            def step(offsets, layer=layer):
                y = layer(x, None, offsets)
                return y.detach(), *torch.autograd.grad(y.square().sum(), list(layer.parameters()))

            with self.subTest(mixer):
                self.check_replays(step, [[0, 150, 150, 150], [0, 1, 80, 150]], 1e-4)
