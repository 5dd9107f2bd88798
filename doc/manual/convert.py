"""Usage: python3 convert.py FOLDER

Writes FOLDER/model.safetensors from its pytorch_model.bin, whole or in shards.
"""

import sys
from pathlib import Path

import torch
from safetensors.torch import save_file

folder = Path(sys.argv[1])
tensors = {}
for file in sorted(folder.glob("pytorch_model*.bin")):
    tensors.update(torch.load(file, map_location="cpu", weights_only=True))
if not tensors:
    sys.exit(f"{folder} has no pytorch_model.bin")
# A tied head shares its memory, which safetensors refuses.
copies = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
save_file(copies, folder / "model.safetensors", metadata={"format": "pt"})
