"""An emulator of NVIDIA's driver, which runs real CuPy and accelboost's CUDA kernels on the CPU.

`ci/emulate` runs Python with it. It translates each kernel's PTX to C, and checks every memory
access of accelboost's kernels for races and bounds.

    boot.py          installs the emulator as the driver and the runtime
    ptx.py           parses PTX
    instructions.py  translates one instruction to C
    translation.py   translates a module to C
    compilation.py   compiles and caches shared libraries
    modules.py       loads CUDA modules for the driver
    libraries.py     replaces NVIDIA's precompiled libraries
    state.py         settings, traffic counters and per-kernel counters
    c/               the driver: launches, memory, streams, threads and the checker
"""

import os

ACTIVE = "EMULATOR_HOME" in os.environ
