# Ensemble self-training from existing members:
#
#   fairseq-ext self-train examples/self_train.yaml 'members=[a.pt,b.pt,c.pt]' jobs.cluster=slurm
#
# Every setting from `sentences` on is at its default. docs/self-training.md explains them all.
folder: outputs/self-train
source_lang: en
target_lang: de

# Each is a prefix: the files are PREFIX.en and PREFIX.de.
mono: text/mono
parallel: text/train  # optional; real pairs, mixed into every round
valid: text/valid     # chooses the best checkpoints; without it, round-trip chrF2 does
test: text/test       # optional; scored only for the report

members: []  # checkpoints or hub models with one vocabulary
# Or build one member for each auxiliary language, which is paired with the source language:
# auxiliary:
#   fr: text/en-fr  # parallel text
#   cs: null        # no parallel text, so text/mono.cs is back-translated, which needs build.start
# build:
#   start: Qwen/Qwen3-0.6B  # without it, members are trained from scratch
#   updates: 5000

sentences: null  # use the first N sentences of each monolingual text; null is all
rounds: 3
patience: 1      # stop after this many rounds in which no member's chrF2 improves
control: false   # true: also run a control, in which each member trains only on its own labels

label:
  flags: --beam 2  # flags for the teacher's fairseq-generate, such as --source-contrast 0.7
  filter: true     # drop the translations that the judge flags
  shards: null     # null is as many jobs as this machine's GPUs can run at once

train:
  pairs: backward     # back-translation: the real text is the target. Or forward, or both
  updates: 1000       # in each round: aim at two or three epochs
  max_tokens: 2000    # the batch size, in tokens
  lr: null            # null is half the checkpoint's learning rate, or 5e-4 with LoRA
  parallel_copies: 2  # how many times each real pair appears in an epoch
  flags: ""           # extra flags for fairseq-train, such as --fp16

jobs:
  cluster: local  # or slurm
  gpus: null      # GPUs for each job; null is 1 on SLURM or a machine with a GPU
  slurm: {}       # submitit's parameters, such as {partition: gpu, time: 240}
