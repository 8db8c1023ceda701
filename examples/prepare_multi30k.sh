#!/usr/bin/env bash
# Turns Multi30k (Elliott et al. 2016, 2017; Barrault et al. 2018) into a fairseq data folder.
#
#   examples/prepare_multi30k.sh [FOLDER]
#
# FOLDER holds train, val and test_2016_flickr in en, de, fr and cs, such as train.en.gz.
# Without it, the files come from the corpus's public repository.
set -euo pipefail
source "$(dirname "$0")/settings.sh"
WORDS=${WORDS:-8000}
URL=https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw

text=$(mktemp -d)
trap 'rm -rf "$text"' EXIT
for names in train:train val:valid test_2016_flickr:test; do
  for lang in en de fr cs; do
    file=${names%:*}.$lang
    if [[ $# -eq 0 ]]; then curl --fail --silent --show-error --location "$URL/$file.gz" | gunzip
    elif [[ -f $1/$file ]]; then cat "$1/$file"
    else gunzip --stdout "$1/$file.gz"
    fi > "$text/${names#*:}.$lang"
  done
done

# One SentencePiece model, and so one dictionary, for all four languages.
fairseq-ext prepare --lang-pairs en-de,en-fr,en-cs,de-fr --vocab-size "$WORDS" -o "$DATA" \
  --train "$text/train" --valid "$text/valid" --test "$text/test"
cp -r "$text" "$DATA/text"
