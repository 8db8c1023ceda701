"""Runs commands on the stand-in device, which takes over its process.

    python tests/on_stand_in.py COUNTS.json 'fairseq-generate ...' 'fairseq-ext translate ...'

The file gets what each command launched and read back.
"""

import json
import shlex
import sys
from pathlib import Path

import stand_in_device

if __name__ == "__main__":
    stand_in_device.pose_as_cuda()
    from fairseq_ext.pipelines.jobs import execute

    counts = []
    for command in sys.argv[2:]:
        with stand_in_device.counting() as seen:
            execute(shlex.split(command))
        kinds = {name for layouts in seen.attention for name, _, _ in layouts}
        counts.append({"launches": seen.ops, "reads": seen.reads, "attention": sorted(map(str, kinds))})
    Path(sys.argv[1]).write_text(json.dumps(counts))
