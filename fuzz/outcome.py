"""What became of a case, as results.jsonl records it."""

import msgspec


class Outcome(msgspec.Struct, omit_defaults=True):
    seed: int = 0
    stage: str | None = None  # at which it failed
    detail: str = ""
    saved: str | None = None  # the folder of the failure
    arithmetic: str | None = None  # None if it wasn't compiled
    board: str = ""
    target: str = ""  # whose kernels it got
    emulated: bool = False
    opset: int = 0  # 0 for a TFLite model
    operators: list[str] = []
    kernels: list[str] = []
    templates: list[str] = []
    assembly: list[str] = []  # those of them that are twins of a routine
    options: list[str] = []  # that the judged build had
    refusals: list[str] = []
    remarks: list[str] = []  # on comparisons that were loosened or left out
    seconds: dict[str, float] = {}  # of CPU, by step

    @property
    def headline(self) -> str:
        """Of a failure."""
        lines = self.detail.strip().splitlines()
        return f"{self.stage}: {(lines[-1] if self.detail.startswith('Traceback') else ' '.join(lines[:2]))[:300]}"

    @property
    def marks(self) -> set[str]:
        """Words for what its build had."""
        templates = (name.removesuffix(".c.j2") for name in self.templates)
        variants = (word for kernel in self.kernels for word in kernel.replace(",", "").split())
        how = self.target, self.arithmetic or "refused", "emulated" if self.emulated else "host"
        return {*templates, *variants, *self.options, *how, "ONNX" if self.opset else "TFLite"}
