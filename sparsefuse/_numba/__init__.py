"""What kernels are built from: the decorators, explicit vectors and a matrix product."""
