"""Code that serves other weights: what a build records of itself, and how new weights are fitted to that.

`quantize/leeway.py` marks the zero points that may change, and envelopes leave room. A build plans freely, records each
decision as a `Basis`, and plans again from that alone. `pack` takes only the second step, and requires the same
fingerprint of the rendered code. So a value that some kernel still holds can cause a refusal, but never a wrong answer.
"""
