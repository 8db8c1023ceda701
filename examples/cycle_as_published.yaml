# Give this after cycle.yaml to turn off our additions to CycleDistill (Halder et al. 2025):
#
#   fairseq-ext cycle examples/cycle.yaml examples/cycle_as_published.yaml
patience: null
promote_worse: true
label:
  per_round: 0  # all the text, in every round
  flags: --beam 1
  filter: false
train:
  soft: true  # the paper also has a variant with hard labels: false
