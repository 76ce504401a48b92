"""Read and write FlashInfer Trace folders, and build their solutions as Kiln kernels."""
