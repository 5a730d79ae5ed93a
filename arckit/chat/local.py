"""A chat model on this machine, through transformers. Once downloaded, it needs no network."""

from pathlib import Path
from threading import Lock
from typing import Any

import transformers
from jinja2 import TemplateError

from arckit.chat import Messages, Reply, Request, TooLong, without_system_turn
from arckit.config import PromptingConfig
from arckit.support.errors import InputError, Refused
from arckit.support.seeds import seeded, stable_hash


class LocalClient:
    def __init__(self, model: str, config: PromptingConfig) -> None:
        self.config, self._turn = config, Lock()
        try:
            self._tokenizer = _load(transformers.AutoTokenizer, model)
            self._network = _load(transformers.AutoModelForCausalLM, model, device_map="auto")
        except Exception as error:  # transformers has no common type for a bad name or folder
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"{model}: cannot load the chat model ({cause})") from None
        if not self._tokenizer.chat_template:
            raise InputError(f"{model}: no chat template; take an instruction-tuned model")
        device = self._network.device.type
        if device == "cpu":  # where 16 bits are many times slower
            self._network.float()
        self.description = {"backend": "transformers", "device": device}
        files = sorted(Path(model).glob("*.safetensors"))
        self.identity = model, [(file.name, file.stat().st_mtime_ns) for file in files]

    def ask(self, request: Request) -> Reply:
        with self._turn:
            try:
                return self._generate(request.messages, request.attempt)
            except TemplateError:
                try:
                    return self._generate(without_system_turn(request.messages), request.attempt)
                except TemplateError as error:
                    raise Refused(f"{self.identity[0]}: its chat template says: {error}") from None

    def _generate(self, messages: Messages, attempt: int) -> Reply:
        prompt = self._tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"
        ).to(self._network.device)
        length, most = prompt["input_ids"].shape[1], self.config.max_reply_tokens
        limit = getattr(self._network.config, "max_position_embeddings", length + most)
        if (room := min(most, limit - length)) < 1:
            raise TooLong(f"the prompt has {length} tokens, over the context limit of {limit}")
        sampling: dict[str, Any] = {"do_sample": False}
        if self.config.temperature:
            sampling = {"do_sample": True, "temperature": self.config.temperature}
            transformers.set_seed(int(seeded(stable_hash(messages)).integers(2**31)) + attempt)
        tokens = self._network.generate(**prompt, max_new_tokens=room, **sampling)[0, length:]
        text = self._tokenizer.decode(tokens, skip_special_tokens=True)
        return Reply(text, len(tokens) == room, length, len(tokens))


def _load(loader: Any, model: str, **options: Any) -> Any:
    try:
        return loader.from_pretrained(model, local_files_only=True, **options)
    except (OSError, ValueError):
        return loader.from_pretrained(model, **options)
