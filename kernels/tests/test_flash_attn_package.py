"""The separate distribution in kernels/flash-attn, where it is installed."""

import copy
from importlib.metadata import version

import hipext_kernels as kernels
import pytest
import torch
from hipext_kernels._self_check import relative_error

flash_attn = pytest.importorskip("flash_attn")
if not version("flash-attn").endswith("+hipext"):
    pytest.skip("this is the real flash-attn", allow_module_level=True)
padding, rotary = map(pytest.importorskip, ["flash_attn.bert_padding", "flash_attn.layers.rotary"])


def test_it_offers_the_suites_functions():
    names = [name for name in kernels.__all__ if name.startswith("flash_attn")]
    assert len(names) == 7
    for module in (flash_attn, flash_attn.flash_attn_interface):
        assert all(getattr(module, name) is getattr(kernels, name) for name in names)
    assert version("flash-attn") == f"{flash_attn.__version__}+hipext"


def test_unpadding_and_padding(device):
    x = torch.arange(1.0, 9, device=device).view(2, 4, 1).requires_grad_()
    mask = torch.tensor([[0, 1, 1, 1], [1, 0, 0, 0]], device=device)
    tokens, indices, starts, longest, used = padding.unpad_input(x, mask)
    assert (tokens.flatten().tolist(), indices.tolist()) == ([2, 3, 4, 5], [1, 2, 3, 4])
    assert (starts.tolist(), starts.dtype, longest, used.tolist()) == ([0, 3, 4], torch.int32, 3, [3, 1])
    padded = padding.pad_input(tokens, indices, 2, 4)
    assert torch.equal(padded, x * mask[..., None])
    assert torch.equal(torch.autograd.grad(padded.sum(), x)[0][..., 0], mask.float())

    *_, starts, longest, used = padding.unpad_input(x, mask, torch.tensor([[0] * 4, [0, 1, 0, 0]], device=device))
    assert (starts.tolist(), longest, used.tolist()) == ([0, 3, 5], 3, [3, 1])
    lengths = torch.tensor([[1, 2, 0, 0], [4, 0, 0, 0]], device=device)
    _, indices, starts, longest = padding.unpad_input_for_concatenated_sequences(x, lengths)
    assert (indices.tolist(), starts.tolist(), longest) == ([0, 1, 2, 4, 5, 6, 7], [0, 1, 3, 7], 4)


@pytest.mark.parametrize(
    ("interleaved", "quarter_turn"), [(False, [-3, -4, 1, 2]), (True, [-2, 1, -4, 3])], ids=["halves", "interleaved"]
)
def test_positions_and_pairs_of_a_rotation(device, interleaved, quarter_turn):
    """Each position turns by a right angle more."""
    head = torch.tensor([1.0, 2, 3, 4, 5], device=device)
    angles = torch.pi / 2 * torch.arange(4.0, device=device)[:, None].expand(-1, 2)
    at = torch.tensor([[1, 2, 3, 4, 5], [*quarter_turn, 5], [-1, -2, -3, -4, 5]], device=device).float()

    def assert_at(positions, **options):
        expected = at[torch.tensor(positions)].unsqueeze(-2)
        x = head.expand_as(expected).clone()
        torch.testing.assert_close(
            rotary.apply_rotary_emb(x, angles.cos(), angles.sin(), interleaved, **options), expected
        )
        torch.testing.assert_close(x, expected if options.get("inplace") else head.expand_as(x))

    assert_at([[0, 1, 2]], inplace=True)
    assert_at([[1, 2]], seqlen_offsets=1)
    assert_at([[1, 2], [0, 1]], seqlen_offsets=torch.tensor([1, 0], device=device))
    assert_at([0, 1, 0, 1, 2], cu_seqlens=torch.tensor([0, 2, 2, 5], dtype=torch.int32, device=device), max_seqlen=3)
    assert rotary.rotate_half(head[:4], interleaved).tolist() == quarter_turn
    with pytest.raises(ValueError, match="4 positions, and 5 are needed"):
        assert_at([[0, 1]], seqlen_offsets=3)


@pytest.mark.parametrize("scale_base", [None, 16])
def test_the_layer_makes_scores_depend_on_distance_alone(device, scale_base):
    layer = rotary.RotaryEmbedding(8, scale_base=scale_base).to(device)
    original = torch.randn(1, 1, 3, 2, 12, device=device).repeat(1, 9, 1, 1, 1).requires_grad_()
    qkv = layer(original * 1)
    scores = torch.einsum("qhd,khd->hqk", qkv[0, :, 0], qkv[0, :, 1])
    torch.testing.assert_close(scores[:, 1:, 1:], scores[:, :-1, :-1])
    assert not torch.allclose(scores[:, 0, 0], scores[:, 0, 1])
    assert torch.equal(qkv[:, :, 2], original[:, :, 2])

    q, kv = layer(original[:, :, 0] * 1, original[:, :, 1:] * 1)
    torch.testing.assert_close(torch.cat([q.unsqueeze(2), kv], 2), qkv)
    torch.testing.assert_close(layer(original.flatten(2, 3) * 1, num_heads_q=2), qkv.flatten(2, 3))
    assert torch.autograd.gradcheck(lambda x: layer(x * 1), original[:, :2].double())


@pytest.mark.gpu
@pytest.mark.parametrize(("family", "head_size"), [("Llama", 64), ("Gemma", 256), ("Gemma2", 256)])
def test_transformers_trains_and_generates_on_padded_batches(device, family, head_size):
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 128, "hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": head_size}
    config = getattr(transformers, f"{family}Config")(**sizes, **heads, eos_token_id=None, pad_token_id=0)
    theirs = getattr(transformers, f"{family}ForCausalLM")(config).to(device)
    ours = copy.deepcopy(theirs)
    theirs.set_attn_implementation("sdpa")
    ours.set_attn_implementation("flash_attention_2")
    mask = torch.arange(200, device=device) >= torch.tensor([0, 3, 17, 40], device=device)[:, None]
    tokens = torch.randint(1, 128, (4, 50), device=device).repeat(1, 4) * mask
    # No real token may be predicted from padding, whose output the two do not share.
    labels = tokens.masked_fill(~mask.roll(1, 1), -100)

    def train_and_generate(model):
        optimizer, losses = torch.optim.AdamW(model.parameters(), 1e-3), []
        for _ in range(60):
            with torch.autocast(device, torch.bfloat16):
                losses.append(model(tokens, attention_mask=mask.long(), labels=labels).loss)
            optimizer.zero_grad()
            losses[-1].backward()
            optimizer.step()
        prompt = {"input_ids": tokens[:, :60], "attention_mask": mask[:, :60].long()}
        return torch.stack(losses), model.bfloat16().generate(**prompt, max_new_tokens=40, do_sample=False)

    expected_losses, expected_text = train_and_generate(theirs)
    with kernels.force_path("reference"):  # So that `last_path` shows whether the model calls the suite.
        kernels.flash_attn_func(*torch.ones(3, 1, 1, 1, 8, device=device).half())
    losses, text = train_and_generate(ours)
    assert kernels.last_path("attention") != "reference"
    assert losses[-1] < losses[0] / 10
    assert relative_error(losses, expected_losses) < 0.01
    assert torch.equal(text, expected_text)
    assert torch.equal(text, tokens[:, :100])
