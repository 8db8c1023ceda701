# After cycle.yaml, this turns off what we add to CycleDistill (Halder et al. 2025):
#
#   fairseq-ext cycle examples/cycle.yaml examples/cycle_as_published.yaml
patience: null
promote_worse: true
label:
  flags: --beam 1
  filter: false
train:
  soft: true  # false was published too
