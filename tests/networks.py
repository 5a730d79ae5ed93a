import torch
import transformers
from helpers import write

from arckit.llm.folder import Card
from arckit.llm.format import LETTERS, Format
from arckit.llm.model import Model

ALIGNED = Format(row_stride=32, grid_stride=1024)


def tiny_network(kind="llama", vocabulary=64, seed=0, **changes):
    """Grouped-query attention, an unusual head size, and weights that make context matter."""
    shape = {
        "vocab_size": vocabulary,
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "initializer_range": 0.3,
        "sliding_window": None,
        "bos_token_id": 0,
        "eos_token_id": 1,
    }
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(kind, **shape | changes)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def tiny_model(format=ALIGNED):
    return Model(tiny_network(initializer_range=0.05), Card(format))


@torch.no_grad()
def full_pass(network, tokens, positions):
    """The oracle: log-probabilities from transformers' own forward pass."""
    ids = torch.tensor([tokens])
    output = network(ids, position_ids=torch.tensor([positions]), attention_mask=ids >= 0)
    return output.logits[0].float().log_softmax(-1).numpy()


def weights(model):
    return torch.cat([weight.detach().flatten() for weight in model.trainable.values()])


def save_released_stand_in(folder):
    """Like the 2024 winners' checkpoint: 4-bit, asking for bfloat16, with its own token order."""
    plain = sorted([*LETTERS, *"0123456789IO+/-=.,:;!?*", "Ċ"], reverse=True)
    added = ["<unk>", "<s>", "</s>", "<pad>"]
    special = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 3}
    size = len(added) + len(plain)
    tiny_network(
        "mistral", size, hidden_size=64, initializer_range=0.05, **special
    ).save_pretrained(folder)
    nf4 = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype="bfloat16"
    )
    loader = transformers.AutoModelForCausalLM
    loader.from_pretrained(folder, quantization_config=nf4).save_pretrained(folder)
    tokenizer = {
        "model": {"vocab": {token: len(added) + index for index, token in enumerate(plain)}},
        "added_tokens": [{"id": index, "content": token} for index, token in enumerate(added)],
    }
    write(f"{folder}/tokenizer.json", tokenizer)
    write(f"{folder}/tokenizer_config.json", {"bos_token": "<s>", "eos_token": {"content": "</s>"}})
    return [*added, *plain]
