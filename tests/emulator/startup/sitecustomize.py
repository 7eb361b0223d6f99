"""Installs the emulator at interpreter startup, so that child processes use it too."""

import os
import traceback

try:
    from emulator.boot import install_emulator

    install_emulator()
except Exception:  # Python would ignore the error, and the GPU tests would be skipped
    traceback.print_exc()
    os._exit(1)
