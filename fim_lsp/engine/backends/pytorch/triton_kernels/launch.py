# mypy: allow-untyped-decorators
"""Kernel launches, with programmatic dependent launch where the GPU has it."""

from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@dataclass(frozen=True)
class KernelLauncher:
    """Launches kernels on one device. Its fields are what tile selection needs to know of that device."""

    compute_capability: int
    multiprocessor_count: int

    @classmethod
    def create_for_current_gpu(cls) -> "KernelLauncher":
        properties = torch.cuda.get_device_properties(torch.cuda.current_device())
        return cls(10 * properties.major + properties.minor, properties.multi_processor_count)

    @property
    def has_dependent_launch(self) -> bool:
        return self.compute_capability >= 90

    def launch(self, kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
        """Every kernel takes `DEPENDENT_LAUNCH`, and passes it to `wait_for_previous_kernel`."""
        if self.has_dependent_launch:
            options["launch_pdl"] = True
        kernel[grid](*arguments, DEPENDENT_LAUNCH=self.has_dependent_launch, **options)


@triton.jit
def wait_for_previous_kernel(DEPENDENT_LAUNCH: tl.constexpr) -> None:
    """Let the next kernel start, then wait for the previous one. Before this call, a kernel may read only weights."""
    if DEPENDENT_LAUNCH:
        gdc_launch_dependents()
        gdc_wait()


@triton.jit
def prefetch_to_l2(pointers: tl.tensor) -> None:
    tl.inline_asm_elementwise(
        "prefetch.global.L2 [$1]; mov.u32 $0, 0;", "=r,l", [pointers], dtype=tl.int32, is_pure=False, pack=1
    )
