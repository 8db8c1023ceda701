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
model_flags: --no-chat-template  # this model does better without its own
examples: text/examples.tsv      # a source, a tab and its translation on each line
shots: 4

# Each is a prefix: the files are PREFIX.fr and, but for mono, PREFIX.en.
mono: text/mono
valid: text/valid  # chooses the model; without it, a round trip does
test: text/test    # optional; only reported

sentences: 20000
rounds: 3

label:
  flags: --beam 1 --source-contrast 0.7

train:
  soft: null  # true: the top 20 words at each position; false: the translations; null: soft for the student alone
  lora_rank: 16
  updates: 1000
  max_tokens: 500  # of the translations and their sources, without the prompt

evaluate:
  flags: --beam 1 --max-len-b 100
