"""No tuned code and no cost model, as for the computer that runs the compiler."""
