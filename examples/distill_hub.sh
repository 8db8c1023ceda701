#!/usr/bin/env bash
# Distils t5-small into flan-t5-small with LoRA, from English text alone, with hard and with soft labels.
#
#   examples/distill_hub.sh MONOLINGUAL.en VALID_PREFIX [FLAGS FOR fairseq-train]
#
# VALID_PREFIX.en and VALID_PREFIX.de are the validation pairs, which the students are scored on.
set -euo pipefail
source "$(dirname "$0")/settings.sh"
TEACHER=${TEACHER:-google-t5/t5-small}
STUDENT=${STUDENT:-google/flan-t5-small}
text=$1 valid=$2 work=$OUTPUTS/hub
shift 2
mkdir -p "$work"

chrf() {
  fairseq-ext translate --path "$2" -s en -t de -i "$valid.en" -o "$work/$1.txt" --quiet
  echo "$1 $(sacrebleu "$valid.de" -i "$work/$1.txt" -m chrf -b -w 2)"
}

# The student learns the teacher's faults too: labels.jsonl names the doubtful lines.
fairseq-ext translate --path "$TEACHER" -s en -t de -i "$text" -o "$work/labels.de" --report "$work/labels.jsonl" \
  --save-soft-targets "$work/store"
[[ -d $work/data ]] || fairseq-ext prepare -s en -t de --valid "$valid" --hub-model "$STUDENT" -o "$work/data"
chrf teacher "$TEACHER"
chrf student "$STUDENT"
for labels in hard:0 soft:0.5; do
  name=${labels%:*}
  fairseq-train "$work/data" --user-dir fairseq_ext --task ext_hub --arch ext_hub -s en -t de --lora-rank 16 \
    --criterion topk_distillation --soft-targets "$work/store" --distill-alpha "${labels#*:}" \
    --optimizer adam --lr 1e-3 --clip-norm 1 --max-tokens 400 --max-update 100 \
    --save-dir "$MODELS/flan-$name" --no-epoch-checkpoints "$@"
  chrf "$name" "$MODELS/flan-$name/checkpoint_last.pt"
done
