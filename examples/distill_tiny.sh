#!/usr/bin/env bash
# Distils t5-small into the tiny preset from Multi30k's English alone, after prepare_multi30k.sh.
# On a CPU with bfloat16, add train.flags=--bf16.
#
#   examples/distill_tiny.sh [SETTINGS]
set -euo pipefail
source "$(dirname "$0")/settings.sh"
text=$DATA/text

fairseq-ext distill "folder=$OUTPUTS/tiny" teacher=google-t5/t5-small student=tiny source_lang=en target_lang=de \
  "mono=$text/train" "valid=$text/valid" "test=$text/test" split=false "$@"
