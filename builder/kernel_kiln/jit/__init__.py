"""`load` and `load_inline`: the functions of `torch.utils.cpp_extension`, on Kiln's build path.

The caller's process makes a request and loads the result. A child process, the worker, builds it.
"""
