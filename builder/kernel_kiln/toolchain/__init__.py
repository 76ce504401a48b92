"""What Torch, compilers and GPUs this machine has."""
