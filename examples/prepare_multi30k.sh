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

text=$DATA/text
mkdir -p "$text"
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
python - "$DATA" "$WORDS" <<'PYTHON'
import sys
from pathlib import Path

import sentencepiece

data, words = Path(sys.argv[1]), int(sys.argv[2])
with open(data / "spm.model", "wb") as model:
    sentencepiece.SentencePieceTrainer.train(
        input=list(map(str, sorted(data.glob("text/train.??")))),
        model_writer=model, vocab_size=words, character_coverage=1.0, minloglevel=2,
    )
pieces = sentencepiece.SentencePieceProcessor(model_file=str(data / "spm.model"))
# The first three pieces are <unk>, <s> and </s>, which fairseq adds itself.
(data / "dict.txt").write_text("".join(f"{pieces.id_to_piece(i)} 1\n" for i in range(3, words)), "utf-8")
for file in list(data.glob("text/*.??")):
    if ".pieces." not in file.name:
        with open(file, "rb") as lines:
            encoded = [" ".join(pieces.encode(line.decode(), out_type=str)) + "\n" for line in lines]
        file.with_suffix(".pieces" + file.suffix).write_text("".join(encoded), "utf-8")
PYTHON

for pair in en-de en-fr en-cs de-fr; do
  fairseq-preprocess -s "${pair%-*}" -t "${pair#*-}" --destdir "$DATA" \
    --srcdict "$DATA/dict.txt" --tgtdict "$DATA/dict.txt" \
    --trainpref "$text/train.pieces" --validpref "$text/valid.pieces" --testpref "$text/test.pieces"
done
