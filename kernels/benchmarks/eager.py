"""Plain calls from Python, where the host's time counts too. All are in fp16, without gradients."""

import copy
import statistics
from functools import partial

import hipext_kernels as kernels
import torch
from hipext_kernels._self_check import gptq_weights
from table import Rows, attempt
from timing import eager_microseconds
from torch import nn
from torch.nn import functional

random = partial(torch.randn, device="cuda", dtype=torch.float16)
_TOKENS, _TURNS = 32, 7


def quantized_like(linear: nn.Linear) -> kernels.GPTQLinear:
    """With random weights."""
    depth, width = linear.in_features, linear.out_features
    layer = kernels.GPTQLinear(depth, width, device="cuda")
    layer.qweight, layer.qzeros, scales = gptq_weights(depth, width, depth // 128, torch.float16, "cuda")
    layer.scales = scales / 8  # So that a model's activations stay finite.
    layer.prepare()
    return layer


@torch.no_grad()
def calls() -> Rows:
    yield "µs for a call", "hipext_kernels", "torch", "ratio"
    x, token, linear = random(8, 1024), random(1, 1, 4096), nn.Linear(4096, 4096, False, "cuda", torch.float16)
    prompt = list(random(3, 1, 128, 8, 64))
    decoding = [random(1, 1, 32, 128), *random(2, 1, 512, 8, 128)]
    sdpa = functional.scaled_dot_product_attention
    contests = {
        "softmax": (partial(kernels.softmax, x), partial(torch.softmax, x, -1)),
        "attention": (
            partial(kernels.flash_attn_func, *prompt, causal=True),
            partial(sdpa, *(tensor.transpose(1, 2) for tensor in prompt), is_causal=True),
        ),
        "decoding": (
            partial(kernels.flash_attn_with_kvcache, *decoding),
            partial(sdpa, *(tensor.transpose(1, 2) for tensor in decoding), enable_gqa=True),
        ),
        "`GPTQLinear` and `nn.Linear`, 4096²": (partial(quantized_like(linear), token), partial(linear, token)),
    }
    for name, pair in contests.items():
        ours, theirs = (attempt(eager_microseconds, function) for function in pair)
        yield name, ours, theirs, ours / theirs


def llama() -> Rows:
    yield "Tokens a second from `generate`", "`GPTQLinear`", "fp16", "ratio"
    try:
        import transformers
    except ImportError:
        yield "Left out: it needs transformers", "-", "-", "-"
        return
    config = transformers.LlamaConfig(
        hidden_size=4096, intermediate_size=14336, num_hidden_layers=8, num_key_value_heads=8, eos_token_id=None
    )
    with torch.device("cuda"):
        plain = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float16)
    # To `deepcopy`, these layers look as if it had copied them already.
    replacements = {
        id(module): quantized_like(module) for module in plain.model.modules() if isinstance(module, nn.Linear)
    }
    quantized = copy.deepcopy(plain, replacements)
    prompt = torch.randint(config.vocab_size, (1, 16), device="cuda")

    def tokens_a_second(model: nn.Module) -> float:
        generate = partial(model.generate, prompt, max_new_tokens=_TOKENS, do_sample=False)
        return 1e6 * _TOKENS / eager_microseconds(generate, runs=1, calls=1)

    # In turns, since a host's speed drifts.
    turns = [(tokens_a_second(quantized), tokens_a_second(plain)) for _ in range(_TURNS)]
    ours, theirs = map(statistics.median, zip(*turns, strict=True))
    yield "A Llama of 8 layers and width 4,096", ours, theirs, ours / theirs
