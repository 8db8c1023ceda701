#!/usr/bin/env bash
# Translates a document and some hard sentences with plain transformers and with fairseq-ext, then with two models
# together. It downloads t5-small and t5-base, once.
#
#   examples/demo.sh [NEW FOLDER TO KEEP THE FILES IN]
set -euo pipefail
examples=$(cd "$(dirname "$0")" && pwd)
small=google-t5/t5-small base=google-t5/t5-base
if (($#)); then
  work=$1
  mkdir "$work"
else
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
fi
cd "$work"
cp "$examples"/../data-bin/sample/{document,sample}.{en,de} .
cat document.en sample.en > text.en
show() { echo "\$ $*" >&2; "$@"; }
summary() { python "$examples/demo_summary.py" "$1"; }
translate() { show fairseq-ext translate -s en -t de -i text.en --contrast-when flagged --quiet "$@"; }

translate --path $small -o small.de --report report.jsonl
echo "Translating with plain transformers" >&2
HF_HUB_OFFLINE=1 python "$examples/demo_baseline.py" $small text.en lines.de sentences.de # it is downloaded by now
summary comparison

translate --path $base -o base.de
translate --path $small:$base -o together.de
summary combination

show fairseq-ext import $small -o t5
show fairseq-ext prepare -s en -t de --test sample --hub-model t5 -o data
generate=(fairseq-generate data --user-dir fairseq_ext --task ext_hub -s en -t de --path t5/model.pt --contrast-when flagged)
echo "\$ ${generate[*]}" >&2
"${generate[@]}" > generate.log 2>&1 || { cat generate.log >&2; exit 1; }
summary plugin
