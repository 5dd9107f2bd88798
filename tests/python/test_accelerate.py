"""Small random models of each family of transformers, before and after accelerate."""

import copy

import torch
import transformers
from torch.nn.functional import silu

import seqmix
from formulas import rms
from problems import DEVICE
from seqmix.torch import accelerate
from seqmix.torch._accelerate import _SCANS
from tensors import Case, never_waiting

transformers.logging.set_verbosity_error()

SMALL = {"hidden_size": 16, "vocab_size": 32, "num_hidden_layers": 2, "pad_token_id": 0}
SMALL |= {"bos_token_id": None, "eos_token_id": None}
HYBRID = SMALL | {"intermediate_size": 8, "num_attention_heads": 2, "num_key_value_heads": 2}
LAYERS = ["linear_attention", "full_attention"]
EXPERTS = {"moe_intermediate_size": 8, "num_experts_per_tok": 1}
LIMITS = {"time_step_limit": [0.2, 0.7]}
BAMBA = (
    HYBRID
    | LIMITS
    | {"mamba_n_heads": 4, "mamba_d_state": 5, "mamba_n_groups": 2, "mamba_chunk_size": 4}
)
FALCON = BAMBA | {"mamba_d_ssm": 32, "ssm_multipliers": [0.35, 1.5, 0.25, 2.0, 0.7]}
DELTA = HYBRID | {"layer_types": LAYERS, "linear_num_key_heads": 2, "linear_num_value_heads": 4}
DELTA |= {"linear_key_head_dim": 6, "linear_value_head_dim": 5}
QWEN = DELTA | {"head_dim": 8}
QWEN_EXPERTS = QWEN | EXPERTS | {"num_experts": 2, "shared_expert_intermediate_size": 8}
KIMI = HYBRID | EXPERTS | {"linear_head_dim": 6, "linear_num_heads": 2, "layer_types": LAYERS}
KIMI |= {
    "kv_lora_rank": 4,
    "v_head_dim": 4,
    "qk_nope_head_dim": 4,
    "mlp_layer_types": ["dense"] * 2,
}
INDEXER = {
    "indexer_n_heads": 2,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 8,
    "indexer_budget": 16,
    "indexer_compress_ratio": 2,
}

# The model_type, the number of its mixers, and its config.
FAMILIES = [
    ("mamba", 2, SMALL | {"state_size": 5, "time_step_rank": 4, "use_bias": True}),
    ("falcon_mamba", 2, SMALL | {"state_size": 5, "time_step_rank": 4, "use_conv_bias": False}),
    (
        "jamba",
        1,
        HYBRID
        | {
            "mamba_dt_rank": 4,
            "num_experts": 1,
            "num_experts_per_tok": 1,
            "attn_layer_period": 2,
            "attn_layer_offset": 1,
        },
    ),
    ("zamba", 3, HYBRID | {"num_hidden_layers": 3, "tie_word_embeddings": False}),
    (
        "mamba2",
        2,
        SMALL
        | LIMITS
        | {"num_heads": 4, "head_dim": 8, "state_size": 5, "n_groups": 2, "chunk_size": 4},
    ),
    ("bamba", 1, BAMBA | {"attn_layer_indices": [1]}),
    (
        "granitemoehybrid",
        1,
        BAMBA | {"layer_types": LAYERS, "shared_intermediate_size": 8, "num_local_experts": 2},
    ),
    ("falcon_h1", 2, FALCON),
    ("falcon_h1", 2, FALCON | {"mamba_rms_norm": True}),
    ("falcon_h1", 2, FALCON | {"mamba_rms_norm": True, "mamba_norm_before_gate": False}),
    (
        "nemotron_h",
        1,
        HYBRID
        | {
            "layers_block_type": LAYERS,
            "mamba_num_heads": 4,
            "mamba_head_dim": 4,
            "ssm_state_size": 5,
            "n_groups": 2,
            "chunk_size": 4,
            "time_step_min": 0.4,
            "head_dim": 8,
        },
    ),
    (
        "zamba2",
        2,
        HYBRID
        | {
            "layers_block_type": ["linear_attention", "hybrid"],
            "n_mamba_heads": 4,
            "mamba_d_state": 5,
            "mamba_ngroups": 2,
            "chunk_size": 4,
            "time_step_min": 0.4,
            "adapter_rank": 2,
        },
    ),
    ("qwen3_next", 1, QWEN_EXPERTS),
    ("qwen3_5_text", 1, QWEN),
    ("qwen3_5_moe_text", 1, QWEN_EXPERTS),
    (
        "qwen4_exp_text",
        1,
        QWEN_EXPERTS | INDEXER | {"hc_lowrank": 4, "output_gate_type": "sigmoid"},
    ),
    ("olmo_hybrid", 1, DELTA),
    ("kimi_linear", 1, KIMI | {"qk_rope_head_dim": 4}),
    (
        "glm5_next_text",
        1,
        KIMI | {"q_lora_rank": 4, "index_head_dim": 4, "index_n_heads": 2, "index_topk": 32},
    ),
]
TOKENS = torch.randint(1, 32, (2, 9), device=DEVICE)
MASK = torch.ones_like(TOKENS)
MASK[1, :3] = 0


def make(model_type, keys):
    config = transformers.AutoConfig.for_model(model_type, **keys)
    whole = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    model = (transformers.AutoModelForCausalLM if whole else transformers.AutoModel).from_config(
        config
    )
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.normal_(0, 0.4)
    return model.to(DEVICE)


def with_grouped_norms(model):
    """As the fused kernels have them.  For three families, transformers' fallback has one group."""
    for mixer in model.modules():
        if type(mixer).__name__ in ("Mamba2Mixer", "BambaMixer", "GraniteMoeHybridMambaLayer"):

            def forward(y, z, norm=mixer.norm, groups=mixer.n_groups):
                grouped = (y * silu(z)).unflatten(-1, (groups, -1))
                return rms(grouped, norm.variance_epsilon).flatten(-2) * norm.weight

            mixer.norm.forward = forward
    return model


def outputs(model, tokens=TOKENS, mask=MASK):
    return model(tokens, attention_mask=mask, use_cache=False)[0][mask.bool()]


def seqmix_nodes(tensor):
    seen, pending = set(), [tensor.grad_fn]
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
    return [node.name() for node in seen if "seqmix" in node.name()]


class Accelerate(Case):
    def check_training(self, model, reference, count):
        got, wanted = outputs(model.train()), outputs(reference.train())
        self.assertGreaterEqual(sum("_scan" in name for name in seqmix_nodes(got)), count)
        self.assertEqual(seqmix_nodes(wanted), [])
        weights = torch.randn_like(got)
        gradients = [
            torch.autograd.grad(y, list(each.parameters()), weights, materialize_grads=True)
            for y, each in ((got, model), (wanted, reference))
        ]
        self.assert_close(got, wanted, 1e-4)
        self.assert_close(
            *(torch.cat([each.flatten() for each in side]) for side in gradients), 1e-4
        )

    @torch.no_grad()
    def check_decoding(self, model, reference):
        """Against passes without a cache."""
        model.eval()
        if hasattr(model, "generate"):
            options = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
            made = model.generate(TOKENS, attention_mask=MASK, do_sample=False, **options)
            tokens, got = made.sequences[:, :-1], torch.stack(made.logits, 1)
            mask = torch.cat([MASK, MASK[:, -2:]], 1)
            given = {"attention_mask": mask, "position_ids": (mask.cumsum(1) - 1).clamp(min=0)}
            wanted = reference.eval()(tokens, **given, use_cache=False)[0][:, -3:]
            self.assert_close(got, wanted, 1e-4)
        else:
            cache = model(TOKENS[:, :-1], use_cache=True).past_key_values
            got = model(TOKENS[:, -1:], past_key_values=cache)[0]
            self.assert_close(got, reference.eval()(TOKENS, use_cache=False)[0][:, -1:], 1e-4)

    def test_every_family(self):
        for model_type, count, keys in FAMILIES:
            with self.subTest(model_type):
                model = make(model_type, keys)
                reference = with_grouped_norms(copy.deepcopy(model))
                self.assertEqual(accelerate(model), count)
                torch.testing.assert_close(
                    model.state_dict(), reference.state_dict(), rtol=0, atol=0
                )
                self.check_training(model, reference, count)
                self.check_decoding(model, reference)

    def test_a_copy_has_its_own_weights_and_checkpoints_and_compiles(self):
        model = make(*FAMILIES[4][::2])
        accelerate(model)
        twin, wanted = copy.deepcopy(model).train(), outputs(model).detach()
        for parameter in model.parameters():
            parameter.detach().zero_()
        x, mixer = torch.randn(1, 5, 16, device=DEVICE), twin.backbone.layers[0].mixer
        self.assert_close(torch.compile(mixer, fullgraph=True, backend="eager")(x), mixer(x), 1e-6)
        self.assertEqual(accelerate(twin), 2)
        twin.gradient_checkpointing_enable()
        got = outputs(twin)
        got.sum().backward()
        self.assert_close(got, wanted, 1e-6)
        self.assertTrue(mixer.A_log.grad.all())

    def test_bf16(self):
        for model_type, _, keys in (FAMILIES[0], FAMILIES[4], FAMILIES[13]):
            model = make(model_type, keys).bfloat16()
            accelerate(model)
            self.assert_close(outputs(model), outputs(copy.deepcopy(model).float()), 6e-2)
            self.assertEqual(model.generate(TOKENS, max_new_tokens=3).shape, (2, 12))

    def test_f16_does_not_overflow_before_the_norm(self):
        mixer = make(*FAMILIES[4][::2]).backbone.layers[0].mixer.half()
        mixer.in_proj.weight.detach()[: -mixer.num_heads].mul_(200)
        x = torch.randn(1, 9, 16, device=DEVICE).half()
        wanted = with_grouped_norms(copy.deepcopy(mixer).float())(x.float())
        accelerate(mixer)
        self.assert_close(mixer(x), wanted, 2e-2)

    def test_packed_sequences_are_separate(self):
        x = torch.randn(1, 7, 16, device=DEVICE, requires_grad=True)
        seq_idx = {"seq_idx": torch.tensor([[0, 0, 0, 1, 2, 2, 2]], device=DEVICE).int()}
        offsets = {"cu_seq_lens_q": torch.tensor([0, 3, 4, 7], device=DEVICE).int()}
        # Mamba-1's mixers, which come first, pass neither on to their scan.
        for model_type, _, keys in FAMILIES[4:]:
            mixer = next(m for m in make(model_type, keys).modules() if type(m).__name__ in _SCANS)
            accelerate(mixer)
            apart = torch.cat([mixer(part) for part in x.split([3, 1, 3], 1)], 1)
            for packing in (seq_idx, offsets, seq_idx | offsets):
                with self.subTest(model_type, given=list(packing)):
                    with never_waiting():
                        packed = mixer(x, **packing)
                        packed.sum().backward(retain_graph=True)
                    self.assert_same_function(packed, apart, [x, *mixer.parameters()], 1e-4)

    def test_refusals(self):
        self.assertRaisesRegex(
            seqmix.ArgumentError, "Linear has none", accelerate, torch.nn.Linear(1, 1)
        )
        model = make("mamba", SMALL | {"hidden_act": "gelu"})
        self.assertRaisesRegex(
            seqmix.UnsupportedError, "layers.0.mixer has the activation gelu", accelerate, model
        )
