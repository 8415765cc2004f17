"""The layer, as checkpoints reach it.

`autogptq.pt` holds two random layers of 256 by 32 that AutoGPTQ 0.7.1 quantized and packed. Each has its state dict, an
input x, and the output y of the quantizer's own weights before they were packed.
"""

import copy
from pathlib import Path

import hipext_kernels as kernels
import pytest
import torch
from hipext_kernels import reference
from hipext_kernels._self_check import TOLERANCES, gptq_weights, relative_error


@pytest.mark.paths("gptq_gemm")
@pytest.mark.parametrize("name", ["symmetric", "activation_order"])
def test_a_checkpoint_that_autogptq_wrote(device, name):
    saved = torch.load(Path(__file__).with_name("autogptq.pt"), device)[name]
    layer = kernels.GPTQLinear(256, 32, saved["group_size"], bias=True, device=device)
    layer.load_state_dict(saved["state_dict"])
    assert relative_error(layer(saved["x"]), saved["y"]) < TOLERANCES[torch.float16]
    torch.testing.assert_close(dict(layer.state_dict()), saved["state_dict"], rtol=0, atol=0)


def checkpoint_of(order, device):
    tensors = dict(zip(("qweight", "qzeros", "scales"), gptq_weights(256, 32, 4, torch.float16, device), strict=True))
    inputs = torch.randperm(256, device=device) if order == "shuffled" else torch.arange(256, device=device)
    return {**tensors, "g_idx": (inputs // 64).int()}


def loaded_with(checkpoint):
    layer = kernels.GPTQLinear(256, 32, 64, device=checkpoint["qweight"].device)
    layer.load_state_dict(checkpoint)
    return layer


def assert_holds(layer, checkpoint):
    x = torch.randn(5, 256, device=layer.qweight.device).half()
    assert relative_error(layer(x), reference.gptq_gemm(x.double(), **checkpoint)) < TOLERANCES[x.dtype]
    torch.testing.assert_close(dict(layer.state_dict()), checkpoint, rtol=0, atol=0)


@pytest.mark.parametrize("before", ["plain", "shuffled"])
@pytest.mark.parametrize("after", ["plain", "shuffled"])
class TestAfterLoading:
    @pytest.mark.parametrize("names", ["qweight qzeros scales g_idx", "g_idx qweight", "qweight", "g_idx", "scales"])
    def test_assigned_tensors(self, device, before, after, names):
        checkpoint, other = checkpoint_of(before, device), checkpoint_of(after, device)
        layer = loaded_with(checkpoint)
        for name in names.split():
            checkpoint[name] = other[name]
            setattr(layer, name, other[name].clone())
        assert_holds(layer, checkpoint)
        for _ in range(2):
            layer.prepare()
            assert layer._in_order
            assert_holds(layer, checkpoint)

    def test_tensors_written_in_place(self, device, before, after):
        layer, checkpoint = loaded_with(checkpoint_of(before, device)), checkpoint_of(after, device)
        for name, tensor in checkpoint.items():
            getattr(layer, name).data.copy_(tensor)
        layer.prepare()
        assert_holds(layer, checkpoint)


def test_sorted_rows_that_only_move_are_not_taken_for_a_checkpoint(device):
    checkpoint = checkpoint_of("shuffled", device)
    moved, reassigned = copy.deepcopy(loaded_with(checkpoint)).cpu().to(device), loaded_with(checkpoint)
    reassigned.qweight = reassigned.qweight.clone()
    for layer in (moved, reassigned):
        assert_holds(layer, checkpoint)
        layer.prepare()
        assert_holds(layer, checkpoint)


def test_the_layer_compiles_as_one_graph(device):
    layer, x = loaded_with(checkpoint_of("shuffled", device)), torch.randn(5, 256, device=device).half()
    assert torch.equal(torch.compile(layer, fullgraph=True, backend="aot_eager")(x), layer(x))
