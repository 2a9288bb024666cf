"""`trace` leaves the caller's process and model as it found them."""

import platform
import random
import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from language import PROMPTS, Linear, chat_tokenizer, tiny
from support import demo_net, images

import fpray
from fpray.models.device import borrowed_process, prepare

MEDDLING = """
import random, numpy, torch
from fpray.models.device import prepare

def meddle(step, first):
    prepare("cuda")
    torch.set_num_threads(2)
    torch.set_flush_denormal(True)
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.backends.cudnn.benchmark = True
    random.random(), numpy.random.rand(), torch.rand(1)
    if {fails}:
        torch.set_default_dtype(torch.float64)
        torch.set_grad_enabled(False)
        raise ValueError("on purpose")
    return True
"""
PRECISIONS = """
import torch
from fpray.models.device import borrowed_process, prepare

def precisions():
    backends = torch.backends
    owners = [backends, backends.cudnn, backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul]
    return [owner.fp32_precision for owner in [*owners, backends.mkldnn.matmul]]

for setting in [
    "pass",
    "torch.backends.cuda.matmul.fp32_precision = 'tf32'",
    "torch.backends.cudnn.conv.fp32_precision = 'ieee'",
    "torch.backends.fp32_precision = 'tf32'",
    "torch.set_float32_matmul_precision('medium')",
]:
    exec(setting)
    before = precisions()
    with borrowed_process():
        prepare("cuda")
    assert precisions() == before, (setting, before, precisions())
assert torch.get_float32_matmul_precision() == "medium"
"""
ALLOCATOR = """
import ctypes
from fpray.models.device import borrowed_process, prepare

class Counts(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int) for name in "arena ordblks smblks hblks a b c d e f".split()]

libc = ctypes.CDLL(None)
libc.mallinfo.restype = Counts

def is_mapped():
    before = libc.mallinfo().hblks
    libc.malloc(30 << 20)
    return libc.mallinfo().hblks > before

libc.mallopt(-3, 1 << 20)  # The caller's choice: a block over 1 MB is mapped by itself.
with borrowed_process():
    prepare("cpu")
assert is_mapped()
prepare("cpu")
assert not is_mapped()
"""


def state_of_process():
    cudnn = torch.backends.cudnn
    return {
        "threads": torch.get_num_threads(),
        "denormal": (torch.tensor(1e-30) * 1e-10).item(),
        "tf32": (cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32, torch.get_float32_matmul_precision()),
        "cudnn": (cudnn.enabled, cudnn.benchmark, cudnn.deterministic),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "bmm": torch._C._dispatch_dump("aten::bmm").count("inactive"),
        "dtype": torch.get_default_dtype(),
        "grad": torch.is_grad_enabled(),
        "random": (random.getstate(), repr(np.random.get_state()), torch.get_rng_state().tolist()),
    }


def state_of_model(net):
    """Each module's plain attributes, which take in its mode, its hooks and any `forward` of its own."""
    modules = [
        {name: repr(value) for name, value in vars(module).items() if name != "_parameters"} for module in net.modules()
    ]
    weights = [(w.requires_grad, w.grad, w.stride(), w.dtype, w.data_ptr(), w.tolist()) for w in net.parameters()]
    return modules, weights


@pytest.fixture
def with_tf32():
    torch.set_float32_matmul_precision("high")
    yield
    torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("fails", [False, True])
def test_the_process_and_a_classifier_are_as_before(with_tf32, tmp_path, fails):
    (tmp_path / "mine.py").write_text(MEDDLING.format(fails=fails))
    net = demo_net().train()
    net[0].register_forward_hook(lambda *arguments: None)
    before = state_of_process(), state_of_model(net)
    with pytest.raises(fpray.JobError, match="on purpose") if fails else nullcontext():
        fpray.trace(net, images(2), "lrp", properties=[f"{tmp_path}/mine.py:meddle"])
    assert (state_of_process(), state_of_model(net)) == before


def test_a_gpu_gets_no_kernel_that_torch_would_have_to_compile():
    def is_replaced():
        return "CUDA (inactive)" in torch._C._dispatch_dump("aten::bmm")

    if not is_replaced():
        pytest.skip("this torch compiles none")
    with borrowed_process():
        prepare("cuda")
        assert not is_replaced()
    assert is_replaced()


def test_a_language_model_which_is_not_copied_is_as_before():
    net = tiny()
    model = net, chat_tokenizer(), Linear(torch.eye(32))
    before = state_of_process(), state_of_model(net)
    fpray.trace(model, PROMPTS[:2], {"hookpoint": "layers.1", "min_explained_variance": "any"}, kind="sae", max_steps=2)
    fpray.trace(model[:2], PROMPTS[:1], {"answer_tokens": 2, "explanation_tokens": 2}, kind="rationales", max_steps=1)
    assert (state_of_process(), state_of_model(net)) == before


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("explainer", ["lrp", "Saliency"])
def test_the_callers_grad_mode_stays_and_changes_no_result(mode, explainer):
    net, inputs = demo_net(), images(2)
    expected = fpray.trace(net, inputs, explainer, controls=[], verdict={"sample": 0}).steps
    with mode():
        assert fpray.trace(net, inputs, explainer, controls=[], verdict={"sample": 0}).steps == expected
        assert not torch.is_grad_enabled()


@pytest.mark.slow
def test_tf32_comes_back_whichever_way_it_was_set():
    subprocess.run([sys.executable, "-c", PRECISIONS], check=True)


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_the_callers_allocator_settings_stay():
    subprocess.run([sys.executable, "-c", ALLOCATOR], check=True)
