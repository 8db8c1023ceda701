#!/usr/bin/env bash
# Translates the sample with real hub models: plainly, as an ensemble and with contrast.
set -euo pipefail
sample=$(dirname "$0")/../data-bin/sample/sample
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
show() { echo "\$ $*" >&2; "$@"; }

show fairseq-ext import google-t5/t5-small -o "$work/t5"
show fairseq-ext import google/flan-t5-small -o "$work/flan"
show fairseq-ext prepare -s en -t de --test "$sample" --hub-model "$work/t5" -o "$work/data"

decode() {
  local name=$1
  shift
  local command=(fairseq-generate "$work/data" --user-dir fairseq_ext --task ext_hub -s en -t de "$@")
  echo "\$ ${command[*]}" >&2
  "${command[@]}" > "$work/$name.log" 2>&1 || { cat "$work/$name.log" >&2; exit 1; }
}
decode plain --path "$work/t5/model.pt"
decode ensemble --path "$work/t5/model.pt:$work/flan/model.pt" --ensemble-weights 3,1
decode contrast --path "$work/t5/model.pt" --source-contrast 0.7 --language-contrast 0.1
decode amateur --path "$work/t5/model.pt" --amateur "$work/flan/model.pt"

python "$(dirname "$0")/demo_summary.py" "$sample" "$work" plain ensemble contrast amateur
