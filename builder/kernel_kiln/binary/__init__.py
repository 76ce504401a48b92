"""Read compiled files: ELF libraries, their symbols, and the GPU code in them."""
