"""Run the steps of nvcc side by side, and share the slow ones among cores."""
