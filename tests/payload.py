"""A pickle that makes the folder "ran" if its code is run."""

import os


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)
