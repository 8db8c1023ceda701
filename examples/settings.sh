# What the recipes share. Set any of the first three in the environment to change it.
DATA=${DATA:-data-bin/multi30k}
MODELS=${MODELS:-checkpoints}
OUTPUTS=${OUTPUTS:-outputs}

# M2M-100's tags: the source language's before the source, the target's before the translation.
# The models learn English to and from each other language, so de-fr is zero-shot.
TASK=(
  --user-dir fairseq_ext --task ext_translation_multi_simple_epoch
  --langs en,de,fr,cs --lang-pairs en-de,de-en,en-fr,fr-en,en-cs,cs-en
  --encoder-langtok src --decoder-langtok
)
