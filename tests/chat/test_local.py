"""The local client runs a tiny model with random weights."""

import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import peft
import pytest
import torch
import transformers
from chatting import TASKS
from helpers import CASES
from networks import save_chat_model

from arckit import InputError
from arckit.chat import Cancelled, Request
from arckit.chat.cache import Chat
from arckit.config import PromptingConfig
from arckit.neural import devices

REQUEST = Request([{"role": "user", "content": "Output 1"}])


def chat(model="chat"):
    return Chat(model, PromptingConfig(max_reply_tokens=3), Path())


@pytest.mark.parametrize(("context", "counted"), [(999, "replies"), (9, "failed")])
def test_it_answers_within_its_context(solver, context, counted):
    save_chat_model("chat", context)
    cost = solver("chat", endpoint="", max_reply_tokens=3).solve(TASKS[0]).cost
    assert cost.counts[counted] == 1
    assert (cost.tokens > 0) == (counted == "replies")


def test_a_system_turn_is_folded_in_where_the_template_has_none(solver):
    save_chat_model("chat")
    shutil.copy(CASES / "local/no_system_role.jinja", "chat/chat_template.jinja")
    local = solver("chat", endpoint="", max_reply_tokens=1, prompt="few_shot")
    assert local.solve(TASKS[0]).cost.counts["replies"] == 1


def test_its_cache_follows_the_content_of_its_folder():
    save_chat_model("chat")
    first = chat().ask(REQUEST)
    assert first.text and not first.cached
    os.utime("chat/model.safetensors", (0, 0))
    shutil.copytree("chat", "copy")
    assert chat().ask(REQUEST).cached
    assert chat("copy").ask(REQUEST).cached

    with Path("chat/chat_template.jinja").open("a") as template:
        template.write(" 1")
    changed = chat().ask(REQUEST)
    assert not changed.cached
    assert changed.prompt_tokens == first.prompt_tokens + 1


def test_an_adapter_is_applied_once_whether_or_not_it_was_merged():
    def logits(network):
        return network(torch.tensor([[3, 2, 2]])).logits

    save_chat_model("base")
    base = transformers.AutoModelForCausalLM.from_pretrained("base")
    lora = peft.LoraConfig(r=2, target_modules=["v_proj"], init_lora_weights=False)
    tuned = peft.get_peft_model(base, lora)
    wanted = logits(tuned)
    for folder in ("adapter", "merged"):
        shutil.copytree("base", folder, ignore=shutil.ignore_patterns("model.*", "config.json"))
        tuned.save_pretrained(folder)
    tuned.merge_and_unload().save_pretrained("merged")
    for folder in ("adapter", "merged"):
        assert torch.allclose(logits(chat(folder).client._network), wanted, atol=1e-4)


@pytest.mark.parametrize(
    ("capability", "dtype"),
    [(None, torch.float32), ((7, 5), torch.float16), ((8, 9), torch.bfloat16)],
)
def test_the_machine_decides_the_precision(capability, dtype, monkeypatch):
    save_chat_model("chat")
    saved = transformers.AutoModelForCausalLM.from_pretrained("chat")
    saved.to(torch.float32 if dtype == torch.bfloat16 else torch.bfloat16).save_pretrained("chat")
    cuda = SimpleNamespace(
        is_available=lambda: capability, get_device_capability=lambda: capability
    )
    monkeypatch.setattr(devices, "torch", SimpleNamespace(**vars(torch) | {"cuda": cuda}))
    assert chat().client._network.dtype == dtype


@pytest.mark.parametrize(
    ("family", "shape"),
    [
        ("llama", {"num_key_value_heads": 2}),
        ("mistral", {"num_key_value_heads": 2, "sliding_window": 3}),
        ("gpt_neox", {}),
        ("falcon", {}),
        ("gpt_oss", {"num_key_value_heads": 2, "num_local_experts": 4, "head_dim": 8}),
    ],
)
def test_attention_is_that_of_the_model_but_never_grouped(family, shape, monkeypatch):
    """With `enable_gqa`, a T4 would build the whole matrix of scores."""
    save_chat_model("chat")
    sizes = {"vocab_size": 4, "hidden_size": 32, "intermediate_size": 8, "initializer_range": 0.3}
    sizes |= {"num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.AutoConfig.for_model(family, **sizes, **shape)
    stock = transformers.AutoModelForCausalLM.from_config(config).eval()
    stock.save_pretrained("chat")
    tokens = torch.tensor([[3, 2, 2, 0, 3, 2]])
    wanted = stock(tokens).logits

    def ungrouped(query, key, value, *arguments, **options):
        assert not options.get("enable_gqa")
        return attend(query, key, value, *arguments, **options)

    attend = torch.nn.functional.scaled_dot_product_attention
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", ungrouped)
    local = chat()
    assert torch.allclose(local.client._network(tokens).logits, wanted, atol=1e-4)
    assert local.ask(REQUEST).reply_tokens


def test_cancelling_stops_it_at_the_next_token():
    def cancel(*_):
        passes.append(1)
        local.cancelled.set()

    save_chat_model("chat")
    passes = []
    local = chat()
    local.client._network.register_forward_hook(cancel)
    with pytest.raises(Cancelled):
        local.ask(REQUEST)
    assert len(passes) == 1


def test_a_folder_without_a_model_is_refused():
    Path("chat").mkdir()
    with pytest.raises(InputError, match="chat: cannot load the chat model"):
        chat()
