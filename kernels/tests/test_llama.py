"""A real model, through transformers' own registry of attention functions."""

import copy

import hipext_kernels as kernels
import pytest
import torch
from hipext_kernels._self_check import relative_error

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.gpu


def attention(module, query, key, value, attention_mask, scaling=None, **_):
    function = kernels.flash_attn_with_kvcache if query.shape[2] == 1 else kernels.flash_attn_func
    inputs = (x.transpose(1, 2).bfloat16() for x in (query, key, value))
    return function(*inputs, softmax_scale=scaling, causal=True), None


@pytest.mark.paths("attention")
def test_a_llama_trains_and_generates_as_with_sdpa(device, path):
    transformers.AttentionInterface.register("hipext_kernels", attention)
    config = transformers.LlamaConfig(
        vocab_size=128,
        hidden_size=256,
        intermediate_size=512,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        eos_token_id=None,
    )
    theirs = transformers.LlamaForCausalLM(config).to(device)
    ours = copy.deepcopy(theirs)
    theirs.set_attn_implementation("sdpa")
    ours.set_attn_implementation("hipext_kernels")
    tokens = torch.randint(128, (4, 50), device=device).repeat(1, 4)

    def train_and_generate(model):
        optimizer, losses = torch.optim.AdamW(model.parameters(), 1e-3), []
        for _ in range(60):
            with torch.autocast(device, torch.bfloat16):
                losses.append(model(tokens, labels=tokens).loss)
            optimizer.zero_grad()
            losses[-1].backward()
            optimizer.step()
        return torch.stack(losses), model.bfloat16().generate(tokens[:, :60], max_new_tokens=40, do_sample=False)

    (expected_losses, expected_text), (losses, text) = map(train_and_generate, (theirs, ours))
    assert kernels.last_path("attention") == kernels.last_path("attention_backward") == path
    assert losses[-1] < losses[0] / 10
    assert relative_error(losses, expected_losses) < 0.01
    assert torch.equal(text, expected_text)
    assert torch.equal(text, tokens[:, :100])
