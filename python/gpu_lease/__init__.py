"""A GPU buffer pool that reads files at the speed of the hardware, on AMD, NVIDIA or the host.

`gpu_lease.torch`, `gpu_lease.numpy` and `safe_open` stand in for their namesakes in safetensors.
"""

from gpu_lease._native import (
    Batch,
    Checkpoint,
    Error,
    File,
    Lease,
    Pool,
    Report,
    SafetensorError,
    Span,
    Stats,
    StoredTensor,
    Stream,
    Transfer,
    View,
    __version__,
)
from gpu_lease._safe_open import safe_open

__all__ = [
    "Batch",
    "Checkpoint",
    "Error",
    "File",
    "Lease",
    "Pool",
    "Report",
    "SafetensorError",
    "Span",
    "Stats",
    "StoredTensor",
    "Stream",
    "Transfer",
    "View",
    "__version__",
    "safe_open",
]
