"""A causal language model with a static KV cache, held in buffers so that it becomes the artifact's state."""

import torch
from torch import nn
from transformers import AutoModelForCausalLM, StaticCache


class CachedLM(nn.Module):
    def __init__(self, name: str, capacity: int) -> None:
        super().__init__()
        self.lm = AutoModelForCausalLM.from_pretrained(name)
        self.capacity, config = capacity, self.lm.config
        shape = (1, config.num_attention_heads, capacity, config.hidden_size // config.num_attention_heads)
        for index in range(config.num_hidden_layers):
            self.register_buffer(f"keys_{index}", torch.zeros(shape), persistent=False)
            self.register_buffer(f"values_{index}", torch.zeros(shape), persistent=False)

    def forward(self, input_ids: torch.Tensor, start: int) -> torch.Tensor:
        """The logits of the next token, after writing these tokens to the cache from position `start` on."""
        cache = StaticCache(self.lm.config, max_cache_len=self.capacity)
        for index, layer in enumerate(cache.layers):
            layer.keys, layer.values = self.get_buffer(f"keys_{index}"), self.get_buffer(f"values_{index}")
            layer.cumulative_length, layer.device, layer.is_initialized = torch.full((), start), input_ids.device, True
        return self.lm(input_ids, cache=cache, use_cache=True, logits_to_keep=1).logits
