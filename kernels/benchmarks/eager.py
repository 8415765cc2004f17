"""Plain calls from Python, where the host's time counts too."""

import copy
import statistics
from collections.abc import Callable
from functools import partial
from itertools import cycle

import hipext_kernels as kernels
import torch
from hipext_kernels._self_check import gptq_weights
from table import Rows, attempt
from timing import eager_microseconds
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

random = partial(torch.randn, device="cuda", dtype=torch.float16)
_TOKENS = 32


def quantized_like(linear: nn.Linear) -> kernels.GPTQLinear:
    """With random weights."""
    depth, width = linear.in_features, linear.out_features
    layer = kernels.GPTQLinear(depth, width, device="cuda")
    layer.qweight, layer.qzeros, scales = gptq_weights(depth, width, depth // 128, torch.float16, "cuda")
    layer.scales = scales / 8  # So that a model's activations stay finite.
    layer.prepare()
    return layer


def _in_turns(ours: Callable[[], float], theirs: Callable[[], float], count: int = 35) -> tuple[float, float]:
    """The medians of two measurements. They take short turns, since a host's speed drifts."""
    turns = [(ours(), theirs()) for _ in range(count)]
    return statistics.median(turn[0] for turn in turns), statistics.median(turn[1] for turn in turns)


def _decoding(keys: int) -> tuple[Callable[[], object], Callable[[], object]]:
    inputs = [random(1, 1, 32, 128), *random(2, 1, keys, 8, 128)]
    heads_first = [tensor.transpose(1, 2) for tensor in inputs]
    theirs = partial(functional.scaled_dot_product_attention, *heads_first, enable_gqa=True)
    return partial(kernels.flash_attn_with_kvcache, *inputs), theirs


def _growing(attend: Callable[..., Tensor], heads_first: bool) -> Callable[[], object]:
    """Each call has one key more, from 1,024 to 4,095. The views are made beforehand."""
    q, (k, v) = random(1, 1, 32, 128).bfloat16(), random(2, 1, 4096, 8, 128).bfloat16()
    inputs = [(q, k[:, :keys], v[:, :keys]) for keys in range(1024, 4096)]
    turns = cycle([[tensor.transpose(1, 2) for tensor in one] for one in inputs] if heads_first else inputs)
    return lambda: attend(*next(turns))


def _training(
    attend: Callable[..., Tensor], heads_first: bool, lengths: range, dropout_p: float = 0.0
) -> Callable[[], object]:
    def tensors(length: int) -> tuple[list[Tensor], Tensor]:
        four = random(4, 2, length, 8, 64).bfloat16()
        *inputs, grad = four.transpose(2, 3) if heads_first else four
        return [tensor.detach().requires_grad_() for tensor in inputs], grad

    def step() -> object:
        inputs, grad = next(turns)
        return torch.autograd.grad(attend(*inputs, dropout_p=dropout_p), inputs, grad)

    turns = cycle([tensors(length) for length in lengths])
    return step


def steps() -> Rows:
    """Attention as a model calls it, in bf16. Each side gets its tensors in its own layout."""
    yield "µs for a step", "hipext_kernels", "torch's flash attention", "ratio"
    sdpa = partial(functional.scaled_dot_product_attention, enable_gqa=True)
    contests = {
        "decoding, with keys that grow": _growing,
        "forward and backward, (2, 128, 8, 64)": partial(_training, lengths=range(128, 129)),
        "the same, with lengths from 64 to 191": partial(_training, lengths=range(64, 192)),
        "the same, with dropout too": partial(_training, lengths=range(64, 192), dropout_p=0.1),
    }
    for name, step_of in contests.items():
        pair = step_of(kernels.flash_attn_func, heads_first=False), step_of(sdpa, heads_first=True)
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            ours, theirs = _in_turns(*(partial(attempt, eager_microseconds, step, 1) for step in pair))
        yield name, ours, theirs, ours / theirs


@torch.no_grad()
def calls() -> Rows:
    """In fp16, with the same shapes each time."""
    yield "µs for a call", "hipext_kernels", "torch", "ratio"
    x, token, linear = random(8, 1024), random(1, 1, 4096), nn.Linear(4096, 4096, False, "cuda", torch.float16)
    prompt = list(random(3, 1, 128, 8, 64))
    sdpa = functional.scaled_dot_product_attention
    contests = {
        "softmax": (partial(kernels.softmax, x), partial(torch.softmax, x, -1)),
        "attention": (
            partial(kernels.flash_attn_func, *prompt, causal=True),
            partial(sdpa, *(tensor.transpose(1, 2) for tensor in prompt), is_causal=True),
        ),
        "decoding, 512 keys": _decoding(512),
        "decoding, 2,048 keys": _decoding(2048),
        "`GPTQLinear` and `nn.Linear`, 4096²": (partial(quantized_like(linear), token), partial(linear, token)),
    }
    for name, pair in contests.items():
        ours, theirs = _in_turns(*(partial(attempt, eager_microseconds, function, 3) for function in pair))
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

    ours, theirs = _in_turns(partial(tokens_a_second, quantized), partial(tokens_a_second, plain), count=7)
    yield "A Llama of 8 layers and width 4,096", ours, theirs, ours / theirs
