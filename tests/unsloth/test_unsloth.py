import os
import subprocess
from pathlib import Path

import pytest
import torch
from helpers import ROOT, write
from networks import (
    LLAMA3_ROPE,
    full_pass,
    load_plain,
    save_adapter_beside,
    save_base,
    save_nvarc_stand_in,
    save_released_stand_in,
)

from arckit.llm.architectures import ARCHITECTURES
from arckit.neural.checkpoints import save_checkpoint

PYTHON = ROOT / ".venv-unsloth/bin/python"


@pytest.mark.slow
@pytest.mark.skipif(not PYTHON.exists(), reason="`make test-slow` installs unsloth")
def test_the_contract_with_unsloth(tmp_path):
    for kind in ARCHITECTURES:
        llama3 = {"rope_parameters": LLAMA3_ROPE, "tie_word_embeddings": True}
        save_base(f"models/{kind}", kind, **llama3 if kind == "llama" else {})
    save_released_stand_in("models/released", nf4=False)
    save_released_stand_in("models/nf4")
    save_nvarc_stand_in("models/nvarc")
    save_base("models/merged")
    save_adapter_beside("models/merged")
    tokens = list(range(16))
    positions = list(range(0, 1600, 100))
    for folder in list(Path("models").iterdir()):
        expected = full_pass(load_plain(folder).network, tokens, positions)
        write(f"{folder}.json", [tokens, positions, expected.tolist()])
    for name in ("llama", "nvarc"):
        model = load_plain(Path("models", name), {"train.lora_rank": 4})
        for weight in model.trainable.values():
            weight.data += torch.randn_like(weight) / 50
        save_checkpoint(Path(f"models/{name}.safetensors"), model.trainable, [])
        expected = full_pass(model.network, tokens, tokens).tolist()
        write(f"models/{name}-adapted.json", {"tokens": tokens, "log_probs": expected})

    contract = Path(__file__).with_name("contract.py")
    environment = os.environ | {"MODELS": str(tmp_path / "models"), "HF_HUB_OFFLINE": "1"}
    command = [PYTHON, "-m", "pytest", "-q", "-o", f"pythonpath={ROOT}/tests {contract.parent}"]
    done = subprocess.run([*command, contract], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-12000:] + done.stderr[-2000:]
