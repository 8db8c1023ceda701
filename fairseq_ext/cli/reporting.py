"""The output and the `--report` that `translate` and `combine` both write."""

import os
from collections.abc import Sequence
from typing import Any

from fairseq_ext.errors import InputError
from fairseq_ext.text.outputs import refuse_overwriting


def checked_outputs(output: str, report: str | None, inputs: Sequence[str | None]) -> list[str]:
    """The paths that will be written. Raises if one is the other, or an input."""
    written = ["/dev/stdout" if output == "-" else output]  # `>> FILE` may lead to an input too
    if report:
        if report == "-" or os.path.realpath(report) == os.path.realpath(written[0]):
            raise InputError("--report needs a file of its own, apart from the output")
        written.append(report)
    for path in written:
        refuse_overwriting(path, inputs)
    return written


def report_entry(number: int, risk: float, flags: Sequence[str], *, repaired: bool = False) -> dict[str, Any]:
    return {"line": number, "risk": round(risk, 3), "flags": flags, "repaired": repaired}
