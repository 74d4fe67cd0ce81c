from types import SimpleNamespace

import pytest
import torch
from triton.runtime import interpreter

from fim_lsp.engine.backends.pytorch.triton_kernels.launch import KernelLauncher


@pytest.fixture(params=["interpreter", pytest.param("gpu", marks=pytest.mark.gpu)])
def triton_target(request, monkeypatch):
    """Where Triton kernels run. The interpreter cannot multiply in bfloat16."""
    torch.manual_seed(0)
    if request.param == "gpu":
        return SimpleNamespace(launcher=KernelLauncher.create_for_current_gpu(), device="cuda", dtype=torch.bfloat16)
    _patch_interpreter_loop_bounds(monkeypatch)
    launcher = KernelLauncher(compute_capability=80, multiprocessor_count=4)
    return SimpleNamespace(launcher=launcher, device="cpu", dtype=torch.float16)


def _patch_interpreter_loop_bounds(monkeypatch):
    """Triton 3.6 converts a loop bound with `int(array)`, which NumPy 2.4 refuses for a one-element array."""
    patch_tensor_class = interpreter._patch_lang_tensor

    def patch_tensor_class_and_index(tensor_class, scope):
        patch_tensor_class(tensor_class, scope)
        scope.set_attr(tensor_class, "__index__", lambda self: self.handle.data.item())

    monkeypatch.setattr(interpreter, "_patch_lang_tensor", patch_tensor_class_and_index)
