#!/usr/bin/env bash
# Translates the test set with each method, and prints chrF2. Further flags go to fairseq-generate.
# Then tune looks for the best flags on the validation set, for BUDGET seconds.
set -euo pipefail
source "$(dirname "$0")/settings.sh"
extra=("$@")
mkdir -p "$OUTPUTS"

chrf() { echo "$1 $(sacrebleu "$DATA/text/test.$2" -i "$OUTPUTS/$1.txt" -m chrf --score-only)"; }

decode() {
  local name=$1 source=$2 target=$3
  shift 3
  fairseq-generate "$DATA" "${TASK[@]}" -s "$source" -t "$target" --batch-size 32 --post-process sentencepiece \
    "$@" "${extra[@]}" > "$OUTPUTS/$name.log"
  grep '^D-' "$OUTPUTS/$name.log" | sort -t- -k2,2n | cut -f3 > "$OUTPUTS/$name.txt"
  chrf "$name" "$target"
}

one=$MODELS/member-a/checkpoint_best.pt
three=$one:$MODELS/member-b/checkpoint_best.pt:$MODELS/member-c/checkpoint_best.pt
amateur=$MODELS/amateur/checkpoint_best.pt

decode plain             en de --path "$one"
decode ensemble          en de --path "$three"
decode weighted-ensemble en de --path "$three" --ensemble-mode logprob --ensemble-weights 2,1,1
decode amateur           en de --path "$one" --amateur "$amateur"
decode own-amateur       en de --path "$one" --amateur attention-scale:0.25
decode zero-shot         de fr --path "$one"
decode language-contrast de fr --path "$one" --language-contrast 1 --contrast-langs en
decode joint             de fr --path "$three" --source-contrast 0.1 --language-contrast 0.9 --contrast-langs en \
  --amateur "$amateur"

# Contrast on every sentence can add loops. This repairs only what looks wrong, and reports what stays doubtful.
fairseq-ext translate --path "$one" --data "$DATA" -s de -t fr --contrast-when flagged --quiet \
  -i "$DATA/text/test.de" -o "$OUTPUTS/repaired.txt" --report "$OUTPUTS/repaired.jsonl"
chrf repaired fr

fairseq-ext combine -s de -t fr --src "$DATA/text/test.de" -o "$OUTPUTS/combined.txt" \
  --hyp "$OUTPUTS"/{language-contrast,joint,repaired}.txt
chrf combined fr

echo
fairseq-ext tune --path "$three" --data "$DATA" -s de -t fr --src "$DATA/text/valid.de" --ref "$DATA/text/valid.fr" \
  --budget "${BUDGET:-120}"
