"""The layer, as checkpoints reach it.

`autogptq.pt` holds two random layers of 256 by 32 that AutoGPTQ 0.7.1 quantized and packed. Each has its state dict, an
input x, and the output y of the quantizer's own weights before they were packed.
"""

import copy
import pickle
import weakref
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


def tensor_of(layer, name, way):
    if way in ("named_buffers", "state_dict"):
        return dict(getattr(layer, way)())[name]
    return getattr(layer, name).data if way == "data" else getattr(layer, name)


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

    @pytest.mark.parametrize("names", ["qweight qzeros scales g_idx", "qweight", "g_idx"])
    @pytest.mark.parametrize("way", ["attribute", "data", "named_buffers", "state_dict", "inference_mode"])
    def test_tensors_written_in_place(self, device, before, after, way, names):
        checkpoint, other = checkpoint_of(before, device), checkpoint_of(after, device)
        with torch.inference_mode(way == "inference_mode"):
            layer = loaded_with(checkpoint)
            assert_holds(layer, checkpoint)
            for name in names.split():
                checkpoint[name] = other[name]
                tensor_of(layer, name, way).copy_(other[name])
            assert_holds(layer, checkpoint)
            layer.prepare()
            assert layer._in_order
            assert_holds(layer, checkpoint)

    @pytest.mark.parametrize("name", ["qweight", "g_idx"])
    def test_a_compiled_layer_sees_a_write(self, device, before, after, name):
        torch.compiler.reset()
        checkpoint, x = checkpoint_of(before, device), torch.randn(5, 256, device=device).half()
        layer = loaded_with(checkpoint)
        compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
        assert torch.equal(compiled(x), layer(x))
        checkpoint[name] = checkpoint_of(after, device)[name]
        getattr(layer, name).copy_(checkpoint[name])
        assert relative_error(compiled(x), reference.gptq_gemm(x.double(), **checkpoint)) < TOLERANCES[x.dtype]


@pytest.mark.parametrize("order", ["plain", "shuffled"])
def test_writes_into_a_part_and_through_a_view_that_is_kept(device, order):
    checkpoint = checkpoint_of(order, device)
    layer = loaded_with(checkpoint)
    kept, kept_row = layer.qweight, layer.qweight[5]
    for ours, theirs in [(kept_row, checkpoint["qweight"][5]), (kept, checkpoint["qweight"])]:
        assert_holds(layer, checkpoint)
        for tensor in (ours, theirs):
            tensor[:3] ^= 0x1234567
    layer.g_idx[:9] = checkpoint["g_idx"][:9] = 2
    assert_holds(layer, checkpoint)


def test_a_part_of_the_sorted_buffer_is_written_or_refused(device):
    checkpoint, other = checkpoint_of("shuffled", device), checkpoint_of("shuffled", device)
    layer = loaded_with(checkpoint)
    dict(layer.named_buffers())["qweight"][:, :8] = checkpoint["qweight"][:, :8] = other["qweight"][:, :8]
    assert_holds(layer, checkpoint)
    layer.prepare()
    dict(layer.named_buffers())["qweight"][0] = 0
    for _ in range(2):
        with pytest.raises(RuntimeError, match="sorted for activation order"):
            assert_holds(layer, checkpoint)
    layer.load_state_dict(other)
    assert_holds(layer, other)


def test_reading_qweight_gives_the_checkpoints_and_leaves_the_sorted_rows_in_use(device):
    checkpoint = checkpoint_of("shuffled", device)
    layer = loaded_with(checkpoint)
    address = layer._buffers["qweight"].data_ptr()
    assert (layer.qweight.shape, layer.qweight.dtype, len(layer.g_idx)) == ((32, 32), torch.int32, 256)
    assert torch.equal(layer.g_idx, checkpoint["g_idx"])
    assert layer._sorted_copy is None
    assert torch.equal(layer.qweight, checkpoint["qweight"])
    assert_holds(layer, checkpoint)
    assert layer._in_order
    assert layer._sorted_copy.data_ptr() == address
    layer.prepare()
    assert layer._sorted_copy is None


def test_a_state_dict_that_is_kept_can_be_written_and_one_that_is_dropped_is_freed(device):
    checkpoint = checkpoint_of("shuffled", device)
    layer = loaded_with(checkpoint)
    memory = weakref.ref(layer.state_dict()["qweight"].untyped_storage())
    assert memory() is None
    state = layer.state_dict()
    assert_holds(layer, checkpoint)
    for tensors in (state, checkpoint):
        tensors["qweight"][3] ^= 0x1234567
    assert_holds(copy.deepcopy(layer), checkpoint)
    assert_holds(layer, checkpoint)


@pytest.mark.parametrize("loads_in_inference_mode", [False, True])
def test_a_gradient_survives_a_look_at_qweight(agree, device, loads_in_inference_mode):
    checkpoint, layer = checkpoint_of("shuffled", device), kernels.GPTQLinear(256, 32, 64, device=device)
    with torch.inference_mode(loads_in_inference_mode):
        layer.load_state_dict(checkpoint)

    def run_and_look(x):
        y = layer(x)
        assert torch.equal(layer.qweight, checkpoint["qweight"])
        return y

    agree(run_and_look, lambda x: reference.gptq_gemm(x, **checkpoint), torch.randn(5, 256, device=device).half())


@pytest.mark.gpu
@pytest.mark.parametrize("order", ["plain", "shuffled"])
def test_a_cuda_graph_follows_a_new_checkpoint(device, order):
    layer, other = loaded_with(checkpoint_of(order, device)), checkpoint_of(order, device)
    x = torch.randn(5, 256, device=device).half()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = layer(x)
    layer.load_state_dict(other)
    graph.replay()
    assert relative_error(y, reference.gptq_gemm(x.double(), **other)) < TOLERANCES[x.dtype]


def test_tensors_assigned_as_parameters(device):
    checkpoint, layer = checkpoint_of("shuffled", device), kernels.GPTQLinear(256, 32, 64, device=device)
    for name, tensor in checkpoint.items():
        setattr(layer, name, torch.nn.Parameter(tensor, requires_grad=False))
    layer.prepare()
    assert_holds(layer, checkpoint)


def test_compiled_code_reads_qweight_in_the_checkpoints_order(device):
    checkpoint = checkpoint_of("shuffled", device)
    layer = loaded_with(checkpoint)
    read = torch.compile(lambda: layer.qweight + 0, fullgraph=True, backend="eager")
    assert torch.equal(read(), checkpoint["qweight"])


def test_a_tensor_that_is_swapped_out_and_back(device):
    checkpoint, other = checkpoint_of("shuffled", device), checkpoint_of("shuffled", device)
    layer, x = loaded_with(checkpoint), torch.randn(5, 256, device=device).half()
    y = torch.func.functional_call(layer, other, x)
    assert relative_error(y, reference.gptq_gemm(x.double(), **other)) < TOLERANCES[x.dtype]
    assert_holds(layer, checkpoint)
    old, layer.qweight = layer.qweight, other["qweight"]
    layer.qweight = old
    assert_holds(layer, checkpoint)


def test_sorted_rows_that_only_move_are_not_taken_for_a_checkpoint(device):
    checkpoint = checkpoint_of("shuffled", device)
    moved, reassigned = copy.deepcopy(loaded_with(checkpoint)).cpu().to(device), loaded_with(checkpoint)
    reassigned.qweight = reassigned.qweight.clone()
    for layer in (moved, reassigned):
        assert_holds(layer, checkpoint)
        layer.prepare()
        assert_holds(layer, checkpoint)


@pytest.mark.parametrize("source_was_read", [False, True])
def test_all_buffers_copied_from_another_layer(device, source_was_read):
    """As `DistributedDataParallel` and `AveragedModel` do."""
    checkpoint = checkpoint_of("shuffled", device)
    source, layer = loaded_with(checkpoint), loaded_with(checkpoint_of("shuffled", device))
    if source_was_read:
        assert torch.equal(source.qweight, checkpoint["qweight"])
    x = torch.randn(5, 256, device=device).half()
    y = torch.func.functional_call(layer, dict(source.named_buffers()), x)
    assert relative_error(y, reference.gptq_gemm(x.double(), **checkpoint)) < TOLERANCES[x.dtype]
    layer.prepare()
    for ours, theirs in zip(layer.buffers(), source.buffers(), strict=True):
        ours.copy_(theirs)
    assert_holds(layer, checkpoint)


@pytest.mark.parametrize("order", ["plain", "shuffled"])
def test_a_layer_that_is_pickled_or_emptied_and_loaded(device, order):
    checkpoint = checkpoint_of(order, device)
    assert_holds(pickle.loads(pickle.dumps(loaded_with(checkpoint))), checkpoint)
    layer = loaded_with(checkpoint_of("shuffled", device)).to("meta").to_empty(device=device)
    layer.load_state_dict(checkpoint)
    assert_holds(layer, checkpoint)
