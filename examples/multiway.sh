#!/usr/bin/env bash
# Runs every language pair of a multi-way test set with every method, into one Markdown table.
#
#   examples/multiway.sh PREFIX LANG,LANG,... --path MODEL[:MODEL...] [MORE FLAGS FOR fairseq-ext translate]
#
# PREFIX.LANG are the same sentences in each language. Finished translations are kept, and not made again.
# Beside each is its report, which names the doubtful lines.
set -euo pipefail
source "$(dirname "$0")/settings.sh"
prefix=$1 work=$OUTPUTS/multiway
IFS=, read -ra languages <<< "$2"
shift 2
mkdir -p "$work"
METHODS=(
  "plain:"
  "repaired:--contrast-when flagged"
  "consensus:--contrast-when flagged --candidates 5"
  "language:--language-contrast 0.5"
)

echo "| pair | method | chrF2 | BLEU | off-target | oscillating | doubtful |"
echo "|---|---|---|---|---|---|---|"
for source in "${languages[@]}"; do
  for target in "${languages[@]}"; do
    [[ $source != "$target" ]] || continue
    for method in "${METHODS[@]}"; do
      name=${method%%:*}
      read -ra flags <<< "${method#*:}"
      output=$work/$source-$target.$name.txt report=$work/$source-$target.$name.jsonl
      [[ -f $output && -f $report ]] ||
        fairseq-ext translate -s "$source" -t "$target" -i "$prefix.$source" -o "$output" --report "$report" --quiet \
          "${flags[@]}" "$@"
      fairseq-ext score -s "$source" -t "$target" --src "$prefix.$source" --ref "$prefix.$target" --hyp "$output" --json |
        python -c '
import json, sys
(r,) = json.load(sys.stdin)
counts = (len(r["off_target"]) if r["target_known"] else "unknown", len(r["oscillating"]))
doubtful = sum(bool(json.loads(line)["flags"]) for line in open(sys.argv[3]))
print("", *sys.argv[1:3], "%.2f" % r["chrf"], "%.2f" % r["bleu"], *counts, doubtful, "", sep=" | ")
' "$source-$target" "$name" "$report" | sed 's/^ //; s/ $//'
    done
  done
done
