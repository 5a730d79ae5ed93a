"""A language model together with its card: create, load, adapt and save."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

from arckit.config import LoopConfig
from arckit.errors import InputError
from arckit.files import PathLike
from arckit.llm.folder import Card, find_model, read_card
from arckit.llm.format import Format
from arckit.llm.loading import best_device, compute_dtype, load_network, loading
from arckit.llm.vocabulary import cut_vocabulary, make_tokenizer, special_ids
from arckit.seeds import seeded

_PROJECTIONS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]


@dataclass
class Model:
    network: Any  # a causal language model of transformers, wrapped by peft once adapted
    card: Card

    @classmethod
    def create(cls, format: Format, width: int, layers: int, heads: int, seed: int) -> "Model":
        """A Llama with random weights."""
        shape: dict[str, Any] = {
            "vocab_size": len(format.vocabulary),
            "hidden_size": width,
            "intermediate_size": 3 * width,
            "num_hidden_layers": layers,
            "num_attention_heads": heads,
            "max_position_embeddings": 32768,
        }
        config = transformers.LlamaConfig(**shape, **special_ids(format))
        with _torch_seed(seed, "weights"):
            network = transformers.AutoModelForCausalLM.from_config(config)
        return cls(network.to(best_device()).eval(), Card(format))

    @classmethod
    def load(cls, model: PathLike = "starter", nf4: bool = False) -> "Model":
        folder = find_model(model)
        card = read_card(folder)
        return cls(load_network(folder, nf4), card)

    @classmethod
    def cut(cls, base: PathLike, format: Format | None = None) -> "Model":
        """A Hugging Face model, by folder or hub name, with its vocabulary cut to the format's."""
        format = format or Format()
        network = load_network(base)
        with loading(base):
            tokenizer = transformers.AutoTokenizer.from_pretrained(base)
        cut_vocabulary(network, tokenizer, format)
        name = Path(base).resolve().name if Path(base).exists() else str(base)
        return cls(network, Card(format, base=name))

    @property
    def device(self) -> torch.device:
        return torch.device(self.network.device)

    @property
    def dtype(self) -> torch.dtype:
        """The type to compute in. Weights that train are float32 regardless."""
        return compute_dtype(self.device)

    @property
    def quantization(self) -> str | None:
        stored = getattr(self.network.config, "quantization_config", None)
        return stored and str(stored.bnb_4bit_quant_type)

    @property
    def trainable(self) -> dict[str, torch.nn.Parameter]:
        return {name: p for name, p in self.network.named_parameters() if p.requires_grad}

    def autocast(self) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def adapt(self, config: LoopConfig, seed: int) -> None:
        """Decide what trains: every weight, or LoRA adapters and the two embedding matrices."""
        if self.quantization and not config.lora_rank:
            raise InputError("setting train.lora_rank: 4-bit weights train only through LoRA")
        if config.gradient_checkpointing:
            self.network.gradient_checkpointing_enable({"use_reentrant": False})
        if config.lora_rank:
            import peft  # slow to import, and only training needs it

            lora: dict[str, Any] = {
                "r": config.lora_rank,
                "lora_alpha": config.lora_alpha,
                "use_rslora": True,
                "target_modules": _PROJECTIONS,
                "modules_to_save": ["embed_tokens", "lm_head"],
            }
            with _torch_seed(seed, "adapter"):
                self.network = peft.get_peft_model(self.network, peft.LoraConfig(**lora)).eval()
        for parameter in self.trainable.values():
            parameter.data = parameter.data.float()
        # A float32 embedding would otherwise double every activation after it.
        dtype = self.dtype
        self.network.get_input_embeddings().register_forward_hook(lambda _, __, x: x.to(dtype))

    def check_savable(self) -> None:
        if self.quantization:
            raise InputError(
                f"{self.network.name_or_path}: merging into 4-bit weights would lose the training; "
                "start from the 16-bit model"
            )

    def save(self, folder: PathLike) -> None:
        """Write a model folder. An adapter is first merged into this model's weights."""
        self.check_savable()
        if hasattr(self.network, "merge_and_unload"):
            self.network = self.network.merge_and_unload().requires_grad_()
        self.network.to(self.dtype).save_pretrained(folder)
        make_tokenizer(self.card.format).save_pretrained(folder)
        self.card.save(Path(folder))  # last, because the card marks the folder as whole


@contextmanager
def _torch_seed(seed: int, purpose: str) -> Iterator[None]:
    """transformers and peft initialise weights from torch's global generator: lend it a seed."""
    with torch.random.fork_rng():
        torch.manual_seed(seeded(seed, purpose).integers(2**31))
        yield
