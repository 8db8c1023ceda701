folder: run
source_lang: en
target_lang: de
model: ../checkpoint-1/model.pt
mono: text
valid: text
rounds: 1
train: {updates: 2, lr: 1e-4}
