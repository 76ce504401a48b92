"""Build a Trace folder's solutions as Kiln kernels, and load them."""
