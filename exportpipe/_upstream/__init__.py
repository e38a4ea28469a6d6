"""Every use of a private or unstable name of torch, ExecuTorch or Torch-TensorRT, and every patch to them."""
