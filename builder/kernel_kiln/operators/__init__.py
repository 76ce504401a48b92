"""Serve PyTorch's own operators from a folder, and check that folder.

The files here run in the `kiln` process. Of them, only scaffolding.py imports Torch.
"""
