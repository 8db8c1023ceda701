# Cyclic distillation of a language model into itself and a smaller one, from French text and a few examples:
#
#   fairseq-ext cycle examples/cycle.yaml
#
# docs/self-training.md explains every setting.
folder: outputs/cycle
source_lang: fr
target_lang: en

model: HuggingFaceTB/SmolLM2-360M-Instruct
student: HuggingFaceTB/SmolLM2-135M-Instruct  # optional
examples: text/examples.tsv  # few-shot examples: a source, a tab and its translation on each line
shots: 4

# Each is a prefix: the files are PREFIX.fr and PREFIX.en. mono needs only PREFIX.fr.
mono: text/mono
valid: text/valid  # chooses the best checkpoint; without it, round-trip chrF2 does
test: text/test    # optional; scored only for the report

rounds: 3
bf16: null  # give true on a CPU with bfloat16 matmuls; null uses it on a GPU

label:
  flags: --beam 3  # a model gains from labels that are better than its greedy output
  per_round: 1000  # new sentences in each cycle

train:
  # true: train on the teacher's top 20 tokens at each position; false: train on its translations only.
  soft: null  # null is true for the student, and false for the model itself
  keep_examples: false  # the trained models then need none, and are faster
  lr: 0.001
  updates: 64      # about one pass over a cycle's labels
  max_tokens: 500  # the batch size, in tokens, not counting the prompt

evaluate:
  flags: --beam 1
