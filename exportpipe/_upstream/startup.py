"""Imports the libraries in a process that will fork."""

import os


def import_torch() -> None:
    # A fork hangs once OpenMP has threads, or CUDA has been initialised.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    import torch

    torch.set_num_threads(1)
    import torch.export._trace
