"""Usage: python3 train.py FOLDER

Trains a Mamba-2 to give a soil's moisture from rain, and saves it in FOLDER.
"""

import sys

import torch
from safetensors.torch import save_file
from transformers import Mamba2Config, Mamba2Model

torch.manual_seed(0)
config = Mamba2Config(
    hidden_size=16,
    num_hidden_layers=1,
    num_heads=4,
    head_dim=8,
    state_size=8,
    n_groups=1,
    chunk_size=8,
    vocab_size=3,
)
input_proj, output_proj = torch.nn.Linear(1, 16), torch.nn.Linear(16, 1)
backbone = Mamba2Model(config)
del backbone.embeddings
model = torch.nn.ModuleDict(
    {"input_proj": input_proj, "backbone": backbone, "output_proj": output_proj}
)


def predict(rain: torch.Tensor) -> torch.Tensor:
    stream = backbone(inputs_embeds=input_proj(rain), use_cache=False)
    return output_proj(stream.last_hidden_state)


optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
for _ in range(100):
    rain = torch.rand(8, 24, 1)
    moisture = rain.clone()
    for hour in range(1, 24):
        moisture[:, hour] += 0.5 * moisture[:, hour - 1]
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(predict(rain), moisture).backward()
    optimizer.step()

config.save_pretrained(sys.argv[1])
save_file(model.state_dict(), f"{sys.argv[1]}/model.safetensors")
