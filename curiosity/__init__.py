"""The agent, as PyTorch modules and pure functions. Tensors are time-major: [T, B, ...]."""
