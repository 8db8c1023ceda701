# Give this after self_train.yaml to turn off our additions to ensemble self-training (Aharon et al. 2026):
#
#   fairseq-ext self-train examples/self_train.yaml examples/self_train_as_published.yaml
patience: null
promote_worse: true
label:
  per_round: 0  # all the text, in every round
  flags: --beam 5
  filter: false
  round_trip: 0
train:
  pairs: both  # back-translation and forward translation
  soft: false
