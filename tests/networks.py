import numpy as np
import torch
import transformers
from helpers import write
from tokenizers import Tokenizer, models, pre_tokenizers

from arckit import load_model
from arckit.format import LETTERS, VOCABULARY, Format
from arckit.llm.backends import plain
from arckit.llm.decoder import Decoder
from arckit.llm.network import make_trainable
from arckit.llm.vocabulary import make_tokenizer
from arckit.search import Span

ALIGNED = Format(row_stride=32, grid_stride=1024)
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 5e5,
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
FOREIGN = Format(vocabulary=(*"+-*/ ?", *reversed(VOCABULARY)))
SOME_PROJECTIONS = [["q_proj", "v_proj"], ["gate_proj", "up_proj"], ["k_proj", "down_proj"]]
STAND_IN = {
    "hidden_size": 64,
    "intermediate_size": 128,  # in 4 bits, stock layers are only right with whole blocks of 64
    "initializer_range": 0.1,
    "max_position_embeddings": 2048,
}


def tiny_network(kind="llama", vocabulary=64, seed=0, **changes):
    """It has grouped queries, an unusual head size, and weights that make context matter."""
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


def tiny_forward(config, dtype=torch.float32):
    network = tiny_network(initializer_range=0.05).to(dtype)
    return make_trainable(network, ALIGNED, plain, dtype, config, seed=0)


def with_lora_on(network, projections):
    """Add an adapter as another program may have made it, with ranks that differ."""
    import peft

    ranks = {projections[0]: 2}
    lora = peft.LoraConfig(
        r=4, target_modules=projections, rank_pattern=ranks, init_lora_weights=False
    )
    return peft.get_peft_model(network, lora).eval()


def load_plain(folder, settings=None):
    """Load a model as it is stored, with transformers and with LoRA for training."""
    unchanged = {"model.nf4": False, "model.backend": "transformers", "train.optimizer": "adamw"}
    return load_model(folder, preset="architects-2024", settings=unchanged | (settings or {}))


def load_bare(folder, settings=None):
    """Return a model's network without an adapter."""
    return load_plain(folder, {"train.enabled": False} | (settings or {})).network


@torch.no_grad()
def full_pass(network, tokens, positions):
    """Return the expected log-probabilities, from transformers' own forward pass."""
    ids, positions = (torch.tensor([x], device=network.device) for x in (tokens, positions))
    output = network(ids, position_ids=positions, attention_mask=ids >= 0)
    return output.logits[0].float().log_softmax(-1).cpu().numpy()


def flattened(weights):
    return torch.cat([weight.detach().flatten() for weight in weights.values()])


def our_pass(network, tokens, positions, dtype=torch.float32):
    decoder = Decoder(network, dtype)
    count = len(tokens)
    span = Span(0, tokens, positions, np.arange(count), count)
    return decoder.run(decoder.new_cache(1, count), [span])[0]


def save_base(folder, kind="llama", **changes):
    """Save an ordinary model, with more tokens than ours and in another order."""
    network = tiny_network(kind, len(FOREIGN.vocabulary), **STAND_IN | changes)
    network.save_pretrained(folder)
    make_tokenizer(FOREIGN).save_pretrained(folder)
    return network


def save_adapter_beside(folder):
    """Leave the files of an adapter in a model's folder, as merging often does."""
    import peft

    network = transformers.AutoModelForCausalLM.from_pretrained(folder)
    lora = peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    peft.get_peft_model(network, lora).save_pretrained(folder)


def save_released_stand_in(folder, kind="mistral", nf4=True, **changes):
    """Save a model like the 2024 winners': 4-bit, asking for bfloat16, in their token order."""
    ordinary = sorted([*LETTERS, *"0123456789IO+/-=.,:;!?*", "Ċ"], reverse=True)
    tokens = ["<unk>", "<s>", "</s>", "<pad>", *ordinary]
    special = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 3}
    tiny_network(kind, len(tokens), **STAND_IN | special | changes).save_pretrained(folder)
    if nf4:
        quantization = transformers.BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype="bfloat16"
        )
        loader = transformers.AutoModelForCausalLM
        loader.from_pretrained(folder, quantization_config=quantization).save_pretrained(folder)
    _save_tokenizer(folder, tokens, tokens[:4])
    # A token that outlived the cut, and makes the loaded tokenizer longer than the embedding.
    names = {"bos_token": "<s>", "eos_token": {"content": "</s>"}, "mask_token": "<old>"}
    write(f"{folder}/tokenizer_config.json", names)
    return tokens


def save_nvarc_stand_in(folder):
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    network = tiny_network("qwen3", 16, **STAND_IN, head_dim=32, tie_word_embeddings=True)
    network.bfloat16().save_pretrained(folder)
    _save_tokenizer(folder, [*"0123456789Ċ", "user", "assistant", *special], special)


def save_chat_model(folder, context=100_000):
    """Save random weights, with a vocabulary so small that long prompts are cheap."""
    tiny_network(vocabulary=4, max_position_embeddings=context).save_pretrained(folder)
    core = Tokenizer(models.WordLevel({"?": 0, "</s>": 1, "1": 2, "Output": 3}, unk_token="?"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    template = "{% for message in messages %}{{ message.content }} {% endfor %}"
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="</s>", chat_template=template
    ).save_pretrained(folder)


def _save_tokenizer(folder, tokens, special):
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, []))
    tokenizer.add_special_tokens(special)
    tokenizer.save(f"{folder}/tokenizer.json")
