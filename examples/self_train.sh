#!/usr/bin/env bash
# Ensemble self-training on a low-resource cut of Multi30k, after prepare_multi30k.sh: the first PAIRS English-German
# pairs, and the rest as English and German text of which no sentence translates another.
#
#   examples/self_train.sh [SETTINGS]
#
# It builds a member with French and one with Czech, unless MEMBERS names existing ones, separated by commas.
set -euo pipefail
source "$(dirname "$0")/settings.sh"
PAIRS=${PAIRS:-2000}
all=$DATA/text text=$OUTPUTS/low-resource
middle=$(((PAIRS + $(wc -l < "$all/train.en")) / 2))
mkdir -p "$text"

for lang in en de; do head -n "$PAIRS" "$all/train.$lang" > "$text/train.$lang"; done
for lang in en fr cs; do sed -n "$((PAIRS + 1)),${middle}p" "$all/train.$lang" > "$text/auxiliary.$lang"; done
cp "$text/auxiliary.en" "$text/mono.en"
tail -n "+$((middle + 1))" "$all/train.de" > "$text/mono.de"

members=("auxiliary.fr=$text/auxiliary" "auxiliary.cs=$text/auxiliary")
[[ -z ${MEMBERS:-} ]] || members=("members=[$MEMBERS]")
fairseq-ext self-train "$(dirname "$0")/self_train.yaml" "folder=$OUTPUTS/self-train" "${members[@]}" \
  "mono=$text/mono" "parallel=$text/train" "valid=$all/valid" "test=$all/test" "$@"
