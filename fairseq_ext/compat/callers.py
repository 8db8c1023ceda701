"""Tells fairseq's own commands from programs that use it as a library. fairseq does not tell a task."""

import traceback


def calling_command() -> str | None:
    """The module of `fairseq_cli` that is calling, such as "generate". Its process and its models are ours to use."""
    for frame, _ in traceback.walk_stack(None):
        package, _, command = getattr(frame.f_globals.get("__spec__"), "name", "").partition(".")
        if package == "fairseq_cli":
            return command
    return None
