"""Ask a chat model on this machine, through transformers. Once downloaded, it needs no network."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from threading import Event, Lock
from typing import Any

import transformers
from jinja2 import TemplateError

from arckit.chat import Cancelled, Messages, Reply, Request, TooLong
from arckit.chat.history import without_system_turn
from arckit.chat.identity import find_path, local_identity
from arckit.config import ModelConfig, PromptingConfig
from arckit.neural.attention import attention
from arckit.neural.devices import compute_dtype
from arckit.support.adapters import without_adapter
from arckit.support.errors import InputError, Refused
from arckit.support.seeds import seeded, stable_hash


class LocalClient:
    def __init__(self, model: str, config: PromptingConfig, cancelled: Event) -> None:
        self.model = model
        self.config = config
        self._cancelled = cancelled
        self._one_at_a_time = Lock()
        try:
            with _source(model) as source:
                self._tokenizer = _load(transformers.AutoTokenizer, source)
                self._network = _load_network(source)
        except Exception as error:  # transformers has no common type for a bad name or folder
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"{model}: cannot load the chat model ({cause})") from None
        if not self._tokenizer.chat_template:
            raise InputError(f"{model}: no chat template; take an instruction-tuned model")
        self.description = {"backend": "transformers", "device": self._network.device.type}
        self._identity = local_identity(model)

    def identify(self) -> object:
        """Return the identity of the loaded weights, whatever has become of their files."""
        return self._identity

    def ask(self, request: Request) -> Reply:
        with self._one_at_a_time:
            try:
                return self._generate(request.messages, request.sample)
            except TemplateError:
                messages = without_system_turn(request.messages)
            try:
                return self._generate(messages, request.sample)
            except TemplateError as error:
                raise Refused(f"{self.model}: its chat template says: {error}") from None

    def _generate(self, messages: Messages, sample: int) -> Reply:
        self._stop_if_cancelled()
        prompt = self._tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
        prompt_tokens = prompt["input_ids"].shape[1]
        room = self._room_after(prompt_tokens)
        sampling: dict[str, Any] = {"do_sample": False}
        if self.config.temperature:
            sampling = {"do_sample": True, "temperature": self.config.temperature}
            first_seed = int(seeded(stable_hash(messages)).integers(2**31))
            transformers.set_seed(first_seed + sample)
        [sequence] = self._network.generate(
            **prompt.to(self._network.device),
            **sampling,
            max_new_tokens=room,
            stopping_criteria=[self._stop_if_cancelled],
        )
        tokens = sequence[prompt_tokens:]
        return Reply(
            self._tokenizer.decode(tokens, skip_special_tokens=True),
            cut_off=len(tokens) == room,
            prompt_tokens=prompt_tokens,
            reply_tokens=len(tokens),
        )

    def _room_after(self, prompt_tokens: int) -> int:
        """Return how many tokens the reply may have."""
        wanted = self.config.max_reply_tokens
        limit = getattr(self._network.config, "max_position_embeddings", prompt_tokens + wanted)
        if prompt_tokens >= limit:
            cause = f"the prompt has {prompt_tokens} tokens, over the context limit of {limit}"
            raise TooLong(cause)
        return min(wanted, limit - prompt_tokens)

    def _stop_if_cancelled(self, *tokens_and_scores: object) -> bool:
        """Transformers calls this after each token, and goes on if it returns false."""
        if self._cancelled.is_set():
            raise Cancelled
        return False


def _source(model: str) -> AbstractContextManager[Path | str]:
    """Give what transformers should load. An adapter counts only if it lies in a folder alone."""
    folder = find_path(model)
    if not folder:
        return nullcontext(model)
    has_weights = any(folder.glob("model*.safetensors")) or any(folder.glob("pytorch_model*.bin"))
    return without_adapter(folder) if has_weights else nullcontext(folder)


def _load_network(source: Path | str) -> Any:
    """Load in the precision that suits this machine, whatever the model was saved in."""
    dtype = compute_dtype(ModelConfig())
    network = _load(transformers.AutoModelForCausalLM, source, device_map="auto", dtype=dtype)
    # Ours stands in for SDPA alone. Any other attention may compute more, such as sinks.
    if network.config._attn_implementation == "sdpa" and network.is_backend_compatible():
        network.set_attn_implementation(attention())
    return network


def _load(loader: Any, source: Path | str, **options: Any) -> Any:
    try:
        return loader.from_pretrained(source, local_files_only=True, **options)
    except (OSError, ValueError):
        return loader.from_pretrained(source, **options)
