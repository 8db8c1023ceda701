#!/usr/bin/env bash
# Trains three members that differ in their seed, and a small, briefly trained amateur.
# Further flags go to fairseq-train, such as --fp16 on a GPU.
set -euo pipefail
source "$(dirname "$0")/settings.sh"

train() {
  local name=$1 layers=$2 width=$3
  shift 3
  fairseq-train "$DATA" "${TASK[@]}" --save-dir "$MODELS/$name" --no-epoch-checkpoints \
    --arch transformer --share-all-embeddings --encoder-normalize-before --decoder-normalize-before \
    --encoder-layers "$layers" --encoder-embed-dim "$width" --encoder-ffn-embed-dim $((4 * width)) \
    --decoder-layers "$layers" --decoder-embed-dim "$width" --decoder-ffn-embed-dim $((4 * width)) \
    --encoder-attention-heads 4 --decoder-attention-heads 4 \
    --optimizer adam --adam-betas '(0.9, 0.98)' --lr-scheduler inverse_sqrt --warmup-updates 500 --clip-norm 1 \
    --criterion label_smoothed_cross_entropy --label-smoothing 0.1 \
    --eval-bleu --eval-bleu-args '{"beam": 1, "max_len_a": 1.5, "max_len_b": 10}' \
    --eval-bleu-remove-bpe sentencepiece --best-checkpoint-metric chrf --maximize-best-checkpoint-metric \
    "$@"
}

seed=0
for name in member-a member-b member-c; do
  train $name 3 192 --seed $((++seed)) --lr 3e-3 --dropout 0.2 --max-tokens 12000 --max-update 5300 "$@"
done
train amateur 1 64 --lr 4e-3 --dropout 0.1 --max-tokens 8000 --max-update 1500 "$@"
