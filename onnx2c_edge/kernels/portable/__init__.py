"""Plain C99 kernels. Between them they compute every primitive, on any core."""
