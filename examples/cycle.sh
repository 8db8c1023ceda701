#!/usr/bin/env bash
# Cyclic distillation on Multi30k's French, after prepare_multi30k.sh. Four pairs serve as examples, and the first
# VALID validation pairs choose the model.
#
#   examples/cycle.sh [SETTINGS]
set -euo pipefail
source "$(dirname "$0")/settings.sh"
all=$DATA/text text=$OUTPUTS/french
mkdir -p "$text"

paste <(head -n 4 "$all/train.fr") <(head -n 4 "$all/train.en") > "$text/examples.tsv"
tail -n +5 "$all/train.fr" > "$text/mono.fr"
for lang in fr en; do head -n "${VALID:-150}" "$all/valid.$lang" > "$text/valid.$lang"; done

fairseq-ext cycle "$(dirname "$0")/cycle.yaml" "folder=$OUTPUTS/cycle" "examples=$text/examples.tsv" \
  "mono=$text/mono" "valid=$text/valid" "test=$all/test" split=false "$@"
