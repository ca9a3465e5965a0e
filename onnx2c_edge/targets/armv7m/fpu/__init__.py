"""float32 kernels for the floating-point unit of Armv7E-M and Armv8-M cores."""
