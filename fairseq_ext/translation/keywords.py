"""`Translator`'s keywords, for editors and type checkers. docs/flags.md says what each means."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

File = str | os.PathLike[str] | None


class MethodKeywords(TypedDict, total=False):
    """Those that `with_method` can change."""

    ensemble_mode: Literal["prob", "logprob"]
    ensemble_weights: Sequence[float] | str | None
    source_contrast: float
    contrast_sources: int
    contrast_source_file: File
    language_contrast: float
    contrast_langs: Sequence[str] | str
    amateur: File
    amateur_weight: float | None
    amateur_beta: float | None
    plausibility: float | None
    contrast_when: Literal["always", "flagged"]
    detached_below: float | None
    candidates: int
    risk_weight: float
    similarity_weight: float
    score_weight: float


class Keywords(MethodKeywords, total=False):
    # Text
    no_split: bool
    any_direction: bool
    similarity_model: File
    save_soft_targets: File
    soft_targets_k: int
    # Search
    beam: int
    nbest: Literal[1]
    early_stop: bool
    no_early_stop: bool
    fit_max_len: bool
    max_len_a: float
    max_len_b: int
    min_len: int
    match_source_len: bool
    unnormalized: bool
    lenpen: float
    unkpen: float
    no_repeat_ngram_size: int
    temperature: float
    sampling: bool
    sampling_topk: int
    sampling_topp: float
    diverse_beam_groups: int
    diverse_beam_strength: float
    diversity_rate: float
    lm_path: File
    lm_weight: float
    retain_dropout: bool
    seed: int
    # Speed
    batch_size: int | None
    max_tokens: int | None
    buffer_size: int
    cpu: bool
    cpu_workers: int
    fp16: bool
    bf16: bool
    fp32: bool
    fast: bool
    no_fast: bool
    int8: bool
    cuda_graphs: bool
    no_cuda_graphs: bool
    # Prompts
    prompt_template: File
    prompt_examples: File
    prompt_shots: int | None
    chat_template: bool
    no_chat_template: bool
    # A fairseq checkpoint's files
    data: File
    sentencepiece_model: File
    bpe_codes: File
    bpe: str | None
    tokenizer: str | None
    task: str | None
    langs: Sequence[str] | str | None
    lang_dict: File
    lang_pairs: Sequence[str] | str | None
    fixed_dictionary: File
    source_dict: File
    target_dict: File
    model_overrides: Mapping[str, Any] | str
