"""Usage: python3 convert.py FOLDER

Writes FOLDER/model.safetensors from its pytorch_model.bin, whole or in shards.
"""

import json
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file

folder = Path(sys.argv[1])
index = folder / "pytorch_model.bin.index.json"
files = {"pytorch_model.bin"}
if index.exists():
    files = set(json.loads(index.read_text())["weight_map"].values())
tensors = {}
for file in files:
    tensors.update(torch.load(folder / file, map_location="cpu", weights_only=True))
# A tied head shares its memory, which safetensors refuses.
copies = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
save_file(copies, folder / "model.safetensors", metadata={"format": "pt"})
