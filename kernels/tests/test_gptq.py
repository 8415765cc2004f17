import copy
from contextlib import nullcontext
from functools import partial

import hipext_kernels as kernels
import pytest
import torch
from hipext_kernels import _gptq, reference
from hipext_kernels._self_check import TOLERANCES, gptq_weights, relative_error

pytestmark = pytest.mark.paths("gptq_gemm")


def both(qweight, qzeros, scales, **options):
    return [
        lambda x, bias=None, module=module: module.gptq_gemm(x, qweight, qzeros, scales, bias=bias, **options)
        for module in (kernels, reference)
    ]


def shuffled_groups(depth, size, device):
    return (torch.randperm(depth, device=device) // size).int()


@pytest.mark.parametrize(
    ("form", "zeros"), [("gptq", [1, 2, 3, 4, 5, 6, 8, 0]), ("gptq_v2", [0, 1, 2, 3, 4, 5, 7, 15])]
)
def test_the_bits_of_a_checkpoint(device, form, zeros):
    def words(value, *shape):
        return torch.full(shape, value - 2**32, dtype=torch.int32, device=device)

    weights = words(0xFEDC3210, 16, 32), words(0xF7543210, 1, 4), torch.full((1, 32), 0.5, device=device).half()
    expected = [[(q - zero) / 2 for zero in zeros * 4] for q in [0, 1, 2, 3, 12, 13, 14, 15] * 16]
    assert kernels.gptq_dequantize(*weights, checkpoint_format=form).tolist() == expected
    assert (
        kernels.gptq_gemm(torch.eye(128, device=device).half(), *weights, checkpoint_format=form).tolist() == expected
    )


@pytest.mark.declined_by("hopper", "tensor_core", when=lambda depth, width, **_: depth % 128 or width % 32)
@pytest.mark.parametrize(
    ("rows", "depth", "width", "groups"),
    [
        (1, 1152, 64, 36),
        (7, 384, 96, 6),
        (16, 512, 32, 4),
        (2, 416, 32, 4),
        (17, 256, 160, 1),
        (70, 256, 64, 4),
        (40, 128, 32, 4),
        (3, 40, 24, 2),
    ],
    ids=str,
)
def test_shapes_and_groups(agree, device, half, rows, depth, width, groups):
    x, bias = torch.randn(rows, depth, device=device, dtype=half), torch.randn(width, device=device, dtype=half)
    agree(*both(*gptq_weights(depth, width, groups, half, device)), x, bias)


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [1, 13, 32, 64, 200])
@pytest.mark.parametrize(("depth", "width"), [(4096, 4096), (4096, 1024), (1152, 11008), (640, 28672), (256, 50016)])
def test_the_shapes_of_real_models(agree, device, half, rows, depth, width):
    agree(
        *both(*gptq_weights(depth, width, depth // 128, half, device)),
        torch.randn(rows, depth, device=device, dtype=half),
    )


@pytest.mark.gpu
@pytest.mark.parametrize(("rows", "width"), [(250, 16288), (500, 7712)], ids=str)
@pytest.mark.parametrize("groups", [1, 9, 18, 36])
def test_many_rows(agree, device, half, rows, width, groups):
    x, bias = torch.randn(rows, 1152, device=device, dtype=half), torch.randn(width, device=device, dtype=half)
    agree(*both(*gptq_weights(1152, width, groups, half, device)), x, bias)


@pytest.mark.gpu
@pytest.mark.parametrize("form", ["gptq", "gptq_v2"])
@pytest.mark.parametrize(
    ("rows", "depth", "width", "groups"),
    [(1, 128, 32, 1), (129, 640, 288, 5), (70, 1152, 96, 18), (300, 256, 544, 8)],
    ids=str,
)
def test_the_edges_of_hoppers_kernel_for_many_rows(agree, device, half, monkeypatch, form, rows, depth, width, groups):
    monkeypatch.setattr(_gptq, "_MIN_PREFILL_ROWS", 1)
    monkeypatch.setattr(_gptq, "_MIN_PREFILL_OCCUPANCY", 0)
    x, bias = torch.randn(rows, depth, device=device, dtype=half), torch.randn(width, device=device, dtype=half)
    agree(*both(*gptq_weights(depth, width, groups, half, device), checkpoint_format=form), x, bias)


@pytest.mark.declined_by("hopper", "tensor_core")
@pytest.mark.parametrize("group", [-1, 4])
def test_a_group_that_does_not_exist_gives_nan(device, path, group):
    if path == "reference" and device == "cuda":
        pytest.skip("torch's own check would end the process's use of the GPU")
    weights, g_idx = gptq_weights(256, 64, 4, torch.float16, device), shuffled_groups(256, 64, device)
    x, g_idx[7] = torch.randn(3, 256, device=device).half(), group
    with pytest.raises(IndexError) if path == "reference" else nullcontext():
        assert kernels.gptq_gemm(x, *weights, g_idx).isnan().all()


@pytest.mark.declined_by("hopper", "tensor_core")
def test_activation_order_and_strided_input(agree, device, half):
    qweight, qzeros, scales = gptq_weights(256, 64, 4, half, device)
    x = torch.randn(256, 2, 3, device=device, dtype=half).permute(1, 2, 0)
    agree(*both(qweight.T.contiguous().T, qzeros, scales, g_idx=shuffled_groups(256, 64, device)), x)


@pytest.mark.declined_by("hopper", "tensor_core", when=lambda order, **_: order == "uneven")
@pytest.mark.parametrize("order", ["plain", "shuffled", "uneven"])
def test_the_layer_loads_and_saves_a_checkpoint(device, half, order):
    checkpoint = dict(zip(("qweight", "qzeros", "scales"), gptq_weights(256, 64, 4, half, device), strict=True))
    g_idx = shuffled_groups(256, 64, device)
    checkpoint["g_idx"] = {"plain": g_idx.sort()[0], "shuffled": g_idx, "uneven": g_idx.clamp(max=2)}[order]
    checkpoint["bias"] = torch.randn(64, device=device, dtype=half)
    x = torch.randn(5, 256, device=device, dtype=half)
    expected = reference.gptq_gemm(x.double(), **checkpoint)

    new_layer = partial(kernels.GPTQLinear, 256, 64, 64, bias=True, dtype=half)
    loaded, lazy, assigned = new_layer(device=device), new_layer(device="meta"), new_layer()
    for _ in range(2):
        loaded.load_state_dict(checkpoint)
    lazy.load_state_dict(copy.deepcopy(checkpoint), assign=True)
    for name, tensor in checkpoint.items():
        setattr(assigned, name, tensor)
    for layer in (loaded, lazy, assigned, copy.deepcopy(loaded)):
        assert relative_error(layer(x), expected) < TOLERANCES[half]
        torch.testing.assert_close(dict(layer.state_dict()), checkpoint, rtol=0, atol=0)


def test_fp16_scales_serve_a_bf16_model(device):
    weights, x = gptq_weights(128, 32, 1, torch.float16, device), torch.randn(2, 128, device=device).bfloat16()
    assert (
        relative_error(kernels.gptq_gemm(x, *weights), reference.gptq_gemm(x.double(), *weights)) < TOLERANCES[x.dtype]
    )
    assert kernels.gptq_gemm(x[:0], *weights).shape == (0, 32)


def test_scales_of_zero_and_far_apart(agree, device, half):
    qweight, qzeros, scales = gptq_weights(4096, 32, 128, half, device)
    scales *= torch.tensor([0, 1e-3, -30, 0, 0, 1], device=device).repeat(22)[:128, None]
    agree(*both(qweight, qzeros, scales), torch.randn(3, 4096, device=device, dtype=half))
