# After self_train.yaml, this turns off what we add to ensemble self-training (Aharon et al. 2026):
#
#   fairseq-ext self-train examples/self_train.yaml examples/self_train_as_published.yaml
patience: null
promote_worse: true
label:
  flags: --beam 5
  filter: false
train:
  pairs: both  # every pair, in both directions
  soft: false
