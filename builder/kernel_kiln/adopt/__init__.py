"""`kiln init --from`: draft a kernel from a `torch.utils.cpp_extension` project."""
