#!/usr/bin/env bash
# Runs every language pair of a multi-way test set with every method, into one Markdown table.
#
#   examples/multiway.sh PREFIX LANG,LANG,... --path MODEL [MORE FLAGS FOR fairseq-ext translate]
#
# PREFIX.LANG are the same sentences in each language. Finished translations are kept, and not made again.
set -euo pipefail
source "$(dirname "$0")/settings.sh"
prefix=$1 work=$OUTPUTS/multiway
IFS=, read -ra languages <<< "$2"
shift 2
mkdir -p "$work"
METHODS=(
  "plain:"
  "source:--source-contrast 0.7"
  "language:--language-contrast 0.5"
  "source+language:--source-contrast 0.7 --language-contrast 0.1"
  "amateur:--amateur attention-scale:0.25"
  "flagged:--contrast-when flagged"
)

echo "| pair | method | chrF2 | BLEU | off-target | oscillating |"
echo "|---|---|---|---|---|---|"
for source in "${languages[@]}"; do
  for target in "${languages[@]}"; do
    [[ $source != "$target" ]] || continue
    for method in "${METHODS[@]}"; do
      name=${method%%:*}
      read -ra flags <<< "${method#*:}"
      output=$work/$source-$target.$name.txt
      [[ -f $output ]] ||
        fairseq-ext translate -s "$source" -t "$target" -i "$prefix.$source" -o "$output" --quiet "${flags[@]}" "$@"
      fairseq-ext score -s "$source" -t "$target" --src "$prefix.$source" --ref "$prefix.$target" --hyp "$output" --json |
        python -c '
import json, sys
(r,) = json.load(sys.stdin)
counts = (len(r["off_target"]) if r["target_known"] else "unknown", len(r["oscillating"]))
print("", *sys.argv[1:], "%.2f" % r["chrf"], "%.2f" % r["bleu"], *counts, "", sep=" | ")
' "$source-$target" "$name" | sed 's/^ //; s/ $//'
    done
  done
done
