# Cyclic distillation of a small language model, from French text and a few examples:
#
#   fairseq-ext cycle examples/cycle.yaml
#
# docs/self-training.md explains every setting.
folder: outputs/cycle
source_lang: fr
target_lang: en

model: HuggingFaceTB/SmolLM2-135M-Instruct
student: null                    # optional: a smaller model with the same tokenizer
model_flags: --no-chat-template  # prompt as plain text, as the run in docs/figures.md did
examples: text/examples.tsv      # few-shot examples: a source, a tab and its translation on each line
shots: 4

# Each is a prefix: the files are PREFIX.fr and PREFIX.en. mono needs only PREFIX.fr.
mono: text/mono
valid: text/valid  # chooses the best checkpoint; without it, round-trip chrF2 does
test: text/test    # optional; scored only for the report

sentences: 20000
rounds: 3

label:
  flags: --beam 1 --source-contrast 0.7

train:
  # true: train on the teacher's top 20 tokens at each position; false: train on its translations only.
  soft: null  # null is true for the student, and false for the model itself
  lora_rank: 16
  updates: 1000
  max_tokens: 500  # the batch size, in tokens, not counting the prompt

evaluate:
  flags: --beam 1 --max-len-b 100
