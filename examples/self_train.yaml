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
parallel: text/train  # optional; mixed into every round
valid: text/valid     # chooses the models; without it, a round trip does
test: text/test       # optional; only reported

members: []  # checkpoints or hub models with one vocabulary
# Or build one member for each auxiliary language, which is paired with the source language:
# auxiliary:
#   fr: text/en-fr  # parallel text
#   cs: null        # none, so text/mono.cs is back-translated, which needs build.start
# build:
#   start: Qwen/Qwen3-0.6B  # without it, members are trained from scratch
#   updates: 5000

sentences: null  # of each monolingual text; null is all
rounds: 3
patience: 1      # stop after this many rounds in which no member gains
control: false   # true: do it all again with each member learning only from itself

label:
  flags: --beam 2  # for fairseq-generate, such as --source-contrast 0.7
  filter: true     # drop empty, copied, oscillating, off-target and odd-sized translations
  shards: 1

train:
  pairs: backward  # the real text is the target; or forward, or both
  updates: 1000    # in each round: aim at two or three passes over the text
  max_tokens: 2000
  lr: null         # half the checkpoint's own, or 5e-4 with LoRA
  parallel_copies: 2
  flags: ""        # for fairseq-train, such as --fp16

jobs:
  cluster: local  # or slurm
  gpus: null      # for each job
  slurm: {}       # such as {partition: gpu, time: 240}
