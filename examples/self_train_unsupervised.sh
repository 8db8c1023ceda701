#!/usr/bin/env bash
# Self-training of a language model without parallel text, after prepare_multi30k.sh. No sentence of its English, French
# and German translates another. The first VALID validation pairs only choose the model.
# On a CPU with bfloat16, add bf16=true.
#
#   examples/self_train_unsupervised.sh [SETTINGS]
set -euo pipefail
source "$(dirname "$0")/settings.sh"
all=$DATA/text text=$OUTPUTS/monolingual
lines=$(wc -l < "$all/train.en")
mkdir -p "$text"

french=$((lines * 9 / 29)) german=$((lines * 19 / 29))
head -n "$french" "$all/train.en" > "$text/mono.en"
sed -n "$((french + 1)),${german}p" "$all/train.fr" > "$text/mono.fr"
tail -n "+$((german + 1))" "$all/train.de" > "$text/mono.de"
for lang in en fr; do head -n "${VALID:-150}" "$all/valid.$lang" > "$text/valid.$lang"; done

# The model reads French and German better than it writes them, so it only translates into English.
fairseq-ext self-train "folder=$OUTPUTS/unsupervised" source_lang=en target_lang=fr auxiliary.de=null \
  build.start=HuggingFaceTB/SmolLM2-360M-Instruct "mono=$text/mono" "valid=$text/valid" "test=$all/test" split=false \
  label.into=en label.per_round=500 'label.flags=--beam 3 --max-len-a 1.5 --max-len-b 10' \
  rounds=1 train.updates=64 train.max_tokens=500 \
  evaluate.held_out=100 'evaluate.flags=--beam 1 --max-len-a 3 --max-len-b 10' "$@"
