"""What holds for every operator: torch's checks, compilation, streams, graphs, dispatch and refusals."""

import re
import sys
from functools import partial

import hipext_kernels as kernels
import pytest
import torch
from hipext_kernels import __main__, _dispatch, _gpu
from hipext_kernels._self_check import gptq_weights, rwkv7_inputs

pytestmark = pytest.mark.interface

NAMES = [
    "softmax",
    "layer_norm",
    "amax",
    "linear",
    "gptq_gemm",
    "gptq_dequantize",
    "rwkv7",
    "attention",
    "packed",
    "cache",
]


def example(name, device):
    """A public function, its operator, and the tensors that both take first."""
    random = partial(torch.randn, device=device, dtype=torch.bfloat16)
    integers = partial(torch.tensor, device=device, dtype=torch.int32)
    weights, starts, ops = (
        gptq_weights(128, 32, 2, torch.bfloat16, device),
        integers([0, 9, 20]),
        torch.ops.hipext_kernels,
    )
    q, k, v = random(3, 2, 20, 2, 64)
    scores = -1, -1, 0.125, 0.0
    return {
        "softmax": (kernels.softmax, ops.softmax, [random(3, 40)], []),
        "layer_norm": (kernels.layer_norm, ops.layer_norm, [random(3, 40), random(40), random(40)], [1e-5]),
        "amax": (kernels.amax, ops.amax, [random(3, 40)], []),
        "linear": (kernels.linear, ops.linear, [random(3, 40), random(8, 40), random(8)], ["silu"]),
        "gptq_gemm": (
            lambda x: kernels.gptq_gemm(x, *weights),
            ops.gptq_gemm,
            [random(3, 128)],
            [*weights, None, None, "gptq"],
        ),
        "gptq_dequantize": (
            lambda qweight: kernels.gptq_dequantize(qweight, *weights[1:]),
            ops.gptq_dequantize,
            weights[:1],
            [*weights[1:], None, "gptq"],
        ),
        "rwkv7": (lambda *x: kernels.rwkv7(*x)[0], ops.rwkv7, rwkv7_inputs((2, 20, 1), torch.bfloat16, device), [None]),
        "attention": (kernels.flash_attn_func, ops.attention, [q, k, v], [None, None, None, 0, 0, *scores, True]),
        "packed": (
            lambda *x: kernels.flash_attn_varlen_func(*(tensor[0] for tensor in x), starts, starts, 11, 11),
            ops.attention,
            [q[:1], k[:1], v[:1]],
            [starts, starts, None, 11, 11, *scores, True],
        ),
        "cache": (
            lambda *x: kernels.flash_attn_with_kvcache(*x, cache_seqlens=5),
            ops.attention_with_cache,
            [random(2, 1, 2, 64), k, v, *random(2, 2, 1, 2, 64)],
            [integers([5, 5]), None, None, None, None, *scores, 0],
        ),
    }[name]


def leaves(name, tensors):
    return [tensor.clone().requires_grad_(tensor.is_floating_point() and name != "cache") for tensor in tensors]


def results(name, function, tensors):
    out = function(*(inputs := leaves(name, tensors)))
    return out, *(torch.autograd.grad(out.square().sum(), inputs) if out.requires_grad else inputs)


@pytest.mark.parametrize("name", NAMES)
def test_opcheck(device, name):
    _, operator, tensors, rest = example(name, device)
    assert set(torch.library.opcheck(operator.default, (*leaves(name, tensors), *rest)).values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", NAMES)
def test_torch_compile(device, name):
    function, _, tensors, _ = example(name, device)
    compiled = torch.compile(
        function, fullgraph=True, dynamic=True, backend="inductor" if device == "cuda" else "aot_eager"
    )
    torch.testing.assert_close(results(name, compiled, tensors), results(name, function, tensors), rtol=0.02, atol=0.02)


@pytest.mark.gpu
@pytest.mark.parametrize("name", NAMES)
def test_a_cuda_graph_on_another_stream(device, name):
    function, _, tensors, _ = example(name, device)
    expected, static = results(name, function, tensors), [torch.zeros_like(tensor) for tensor in tensors]
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        replayed = results(name, function, static)
    for target, tensor in zip(static, tensors, strict=True):
        target.copy_(tensor)
    graph.replay()
    torch.testing.assert_close(replayed, expected)


@pytest.mark.parametrize("name", NAMES)
def test_a_gpu_without_code_gets_the_reference_and_one_warning(device, monkeypatch, recwarn, name):
    function, operator, tensors, _ = example(name, device)
    monkeypatch.setattr(_gpu, "gpu_of", lambda device: _gpu.Gpu("gfx803", frozenset(), 1))
    monkeypatch.setattr(_dispatch, "_warned", set())
    for _ in range(2):
        results(name, function, tensors)
    assert kernels.last_path(operator.__name__) == ("library" if name == "linear" else "reference")
    assert len([warning for warning in recwarn if "gfx803" in str(warning.message)]) == (name != "linear")


@pytest.mark.parametrize(
    ("target", "skipped", "advice"),
    [
        ("gfx1031", {}, "again with HIPEXT_ARCHS=gfx1031"),
        ("gfx1031", {"_C": "no ROCm was found"}, "left them out: no ROCm was found"),
        ("gfx803", {}, "need NVIDIA's 7.5 or later"),
        ("7.0", {"_C": "no ROCm was found"}, "need NVIDIA's 7.5 or later"),
    ],
)
def test_the_warning_advises_only_what_would_help(device, monkeypatch, target, skipped, advice):
    monkeypatch.setattr(_gpu, "gpu_of", lambda device: _gpu.Gpu(target, frozenset(), 1))
    monkeypatch.setattr(_gpu._hipext, "skipped", skipped)
    monkeypatch.setattr(_dispatch, "_warned", set())
    with pytest.warns(RuntimeWarning, match=advice) as caught:
        kernels.softmax(torch.ones(3, device=device))
    assert ("HIPEXT_ARCHS" in str(caught[0].message)) == ("HIPEXT_ARCHS" in advice)


def test_the_self_check_reports_a_kernel_that_cannot_start_and_goes_on(monkeypatch, capsys):
    def refuse(x):
        raise RuntimeError("launching softmax failed: invalid device function\nand a long trace")

    monkeypatch.setattr(kernels, "softmax", refuse)
    monkeypatch.setattr(sys, "argv", ["hipext_kernels", "--device", "cpu"])
    assert __main__.main() == 1
    report = capsys.readouterr().out
    assert report.count("| FAILED: launching softmax failed: invalid device function |") == 3
    assert re.search(r"\| attention, head 256 +\| bfloat16 .* ok \|", report)
    assert report.startswith(f"- torch {torch.__version__}")
    assert report.endswith("3 wrong.\nNo kernel ran: this checked only plain PyTorch.\n")


def test_the_self_check_claims_no_agreement_where_no_kernel_ran(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["hipext_kernels", "--device", "cpu"])
    assert __main__.main() == 0
    report = capsys.readouterr().out
    assert "agree" not in report
    assert report.endswith("|\n\nNo kernel ran: this checked only plain PyTorch.\n")


@pytest.mark.paths("softmax")
def test_a_repeated_call_is_checked_again_when_anything_differs(device):
    """The first call leaves a plan, which skips the checks."""
    x = torch.randn(4, 40, device=device)
    for same in (x, x, x.T.contiguous().T, x[:3], x.half(), x.clone().requires_grad_()):
        y = kernels.softmax(same)
        torch.testing.assert_close(y, same.softmax(-1))
        assert y.requires_grad == same.requires_grad
    with pytest.raises(TypeError):
        kernels.softmax(x.int())


def test_a_repeated_call_follows_force_path(device):
    x = torch.randn(4, 40, device=device)
    for name in 2 * kernels.paths("softmax", device):
        with kernels.force_path(name):
            kernels.softmax(x)
        assert kernels.last_path("softmax") == name


@pytest.mark.gpu
@pytest.mark.parametrize("name", NAMES)
def test_a_planned_call_gives_what_the_first_did_in_new_tensors(device, name):
    function, _, tensors, _ = example(name, device)
    first, second, third = (function(*tensors) for _ in range(3))
    assert torch.equal(first, second)
    assert torch.equal(first, third)
    assert len({result.data_ptr() for result in (first, second, third)}) == 3


@pytest.mark.gpu
def test_outputs_are_allocated_where_there_are_several_gpus(device, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    own = torch.empty(0, device=device).device
    for current in (own.index, own.index + 1):
        monkeypatch.setattr(torch._C, "_cuda_getDevice", lambda current=current: current)
        output = _dispatch._allocator(own)((2, 3), (3, 1), torch.float16)
        assert (output.shape, output.dtype, output.device) == ((2, 3), torch.float16, own)


@pytest.mark.gpu
def test_the_best_path_is_taken(device):
    for name in ("rwkv7", "attention"):
        function, _, tensors, _ = example(name, device)
        function(*tensors)
        assert kernels.last_path(name) == kernels.paths(name)[0] != "reference"
    weights = gptq_weights(128, 32, 1, torch.float16, device)
    for rows, expected in ((1, "portable" if torch.version.hip else "tensor_core"), (1000, "dequantize")):
        kernels.gptq_gemm(torch.ones(rows, 128, device=device).half(), *weights)
        assert kernels.last_path("gptq_gemm") == expected


def test_unknown_names():
    with pytest.raises(ValueError, match=r"no operator 'gemm'.*gptq_gemm"):
        kernels.paths("gemm")
    with pytest.raises(ValueError, match=r"no path 'fast'.*portable"), kernels.force_path("fast"):
        pass


@pytest.mark.parametrize("name", NAMES)
def test_a_wrong_dtype_shape_or_device_is_refused(device, name):
    function, _, tensors, _ = example(name, device)
    *first, last = tensors
    with pytest.raises(TypeError, match=r"must be torch.*, not torch.int64"):
        function(*first, last.long())
    if name not in ("softmax", "amax"):
        with pytest.raises(ValueError, match=r"must have the shape|multiple of 8"):
            function(*first, last[..., 1:])
        with pytest.raises(ValueError, match="must be on"):
            function(*first, last.to("cpu" if device == "cuda" else "meta"))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("flash_attn_func", {"dropout_p": 1.0}, "dropout_p must be at least 0 and less than 1"),
        ("flash_attn_func", {"softcap": -1.0}, "softcap must be positive"),
        ("flash_attn_with_kvcache", {"rotary_cos": torch.ones(1)}, "rotary_cos and rotary_sin go together"),
        ("flash_attn_with_kvcache", {"num_splits": -1}, "num_splits must lie"),
    ],
)
def test_attention_refuses_by_name(device, name, options, message):
    with pytest.raises((ValueError, NotImplementedError), match=message):
        getattr(kernels, name)(*example("attention", device)[2], **options)


def test_a_head_too_large_is_refused(device):
    q = torch.zeros(1, 1, 1, 257, device=device, dtype=torch.float16)
    with pytest.raises(ValueError, match="from 1 to 256, not 257"):
        kernels.flash_attn_func(q, q, q)


@pytest.mark.parametrize("name", ["softmax", "layer_norm", "rwkv7", "attention"])
def test_a_second_derivative_is_refused(device, name):
    function, _, tensors, _ = example(name, device)
    inputs = leaves(name, tensors)
    [gradient] = torch.autograd.grad(function(*inputs).square().sum(), inputs[0], create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivatives"):
        gradient.sum().backward()
