#!/usr/bin/env bash
# Distils the three members into a small English-German student. For comparison, the same student
# learns from the references and from the ensemble's bare translations, for as many updates.
# Further flags go to fairseq-train. MEMBERS names other teachers, and STUDENTS picks among the students.
set -euo pipefail
source "$(dirname "$0")/settings.sh"
MEMBERS=${MEMBERS:-$(printf "$MODELS/member-%s/checkpoint_best.pt:" a b c | sed 's/:$//')}
STUDENTS=${STUDENTS:-references hard bucket renormalize}
PAIR=("${TASK[@]}" --lang-pairs en-de)
store=$OUTPUTS/store

# Run again, this does only what is missing.
fairseq-generate "$DATA" "${PAIR[@]}" -s en -t de --path "$MEMBERS" --gen-subset train --batch-size 32 --quiet \
  --save-soft-targets "$store"

for name in $STUDENTS; do
  case $name in
    references) labels=(--criterion label_smoothed_cross_entropy) ;;
    hard) labels=(--criterion topk_distillation --soft-targets "$store" --distill-alpha 0) ;;
    *) labels=(--criterion topk_distillation --soft-targets "$store" --distill-tail "$name") ;;
  esac
  fairseq-train "$DATA" "${PAIR[@]}" "${labels[@]}" --label-smoothing 0.1 --save-dir "$MODELS/student-$name" \
    --arch transformer --share-all-embeddings --encoder-normalize-before --decoder-normalize-before \
    --encoder-layers 2 --encoder-embed-dim 64 --encoder-ffn-embed-dim 256 --encoder-attention-heads 4 \
    --decoder-layers 2 --decoder-embed-dim 64 --decoder-ffn-embed-dim 256 --decoder-attention-heads 4 \
    --optimizer adam --adam-betas '(0.9, 0.98)' --lr 8e-3 --lr-scheduler inverse_sqrt --warmup-updates 300 \
    --clip-norm 1 --dropout 0 --max-tokens 2000 --max-update 2000 --no-epoch-checkpoints "$@"
  for split in valid test; do
    fairseq-ext translate --path "$MODELS/student-$name/checkpoint_last.pt" --data "$DATA" -s en -t de --quiet \
      -i "$DATA/text/$split.en" -o "$OUTPUTS/student-$name.$split.txt"
    echo "$name $split $(sacrebleu "$DATA/text/$split.de" -i "$OUTPUTS/student-$name.$split.txt" -m chrf -b -w 2)"
  done
done
