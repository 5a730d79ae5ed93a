"""What the cheap rehearsals install as `unsloth`: its three calls, on transformers and peft."""

import peft
from transformers import AutoModelForCausalLM


class FastLanguageModel:
    @staticmethod
    def from_pretrained(model_name, dtype, **_):
        return AutoModelForCausalLM.from_pretrained(model_name, dtype=dtype), None

    @staticmethod
    def get_peft_model(network, use_gradient_checkpointing, random_state, **lora):
        return peft.get_peft_model(network, peft.LoraConfig(**lora))

    @staticmethod
    def for_training(network, use_gradient_checkpointing):
        network.train()
