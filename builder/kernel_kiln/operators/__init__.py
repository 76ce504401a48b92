"""Serve PyTorch's own operators from a folder, and check that folder."""
