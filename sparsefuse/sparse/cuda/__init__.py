"""OMP and patch fusion on a CUDA GPU. Needs the `cuda` extra."""
