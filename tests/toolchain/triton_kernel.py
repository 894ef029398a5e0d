"""Compiles a kernel with Triton, without a GPU: triton_kernel.py OUTPUT SM."""
import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def running_sums(out):
    i = tl.arange(0, 64)
    tl.store(out + i, tl.cumsum(i * i, 0))


target = GPUTarget("cuda", int(sys.argv[2]), 32)
kernel = triton.compile(ASTSource(running_sums, {"out": "*i32"}), target, {"num_warps": 2})
Path(sys.argv[1]).write_bytes(kernel.asm["cubin"])
