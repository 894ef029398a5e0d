"""Compiles with JAX for a GPU that need not be there: jax_program.py MAJOR OUTPUT."""
import sys
from pathlib import Path

import jax
from jax.experimental import topologies

major, output = sys.argv[1:]
DEVICE = f"""platform_name: "CUDA" device_description_str: "absent" dnn_version_info {{ major: 9 minor: 10 }}
gpu_device_info {{
  cuda_compute_capability {{ major: {major} }}
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98 threads_per_warp: 32
  threads_per_block_limit: 1024 threads_per_core_limit: 2048
  registers_per_block_limit: 65536 registers_per_core_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  memory_bandwidth: 3000000000000 l2_cache_size: 50000000 device_memory_size: 80000000000
}}"""

[device] = topologies.get_topology_desc("absent", "cuda", target_config=DEVICE, topology="1x1x1").devices
argument = jax.ShapeDtypeStruct((64, 256), "float32", sharding=jax.sharding.SingleDeviceSharding(device))
compiled = jax.jit(lambda x: jax.nn.softmax(x * 2 + 1)).lower(argument).compile()
Path(output).write_bytes(compiled.runtime_executable().serialize())
