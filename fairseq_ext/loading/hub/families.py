"""Each family's tags and special tokens, as its tokenizer in transformers places them."""

import json
import logging
import re

import transformers

from fairseq_ext.errors import InputError
from fairseq_ext.loading.hub.prompt_layouts import CausalLayout, InstructionLayout
from fairseq_ext.loading.hub.tokenizer import HubTokenizer
from fairseq_ext.text.layouts import Direction, Layout, Tag, TagLayout, Template
from fairseq_ext.text.prompts import Prompt

logger = logging.getLogger(__name__)

T5_TEMPLATE = "translate {source_lang} to {target_lang}: {source}"
ORIGINAL_T5 = re.compile("(google-t5/)?t5-(small|base|large|3b|11b)")


def layout_of(tokenizer: HubTokenizer, prompt: Prompt, direction: Direction) -> Layout:
    if tokenizer.is_causal:
        return CausalLayout(tokenizer, prompt, direction)
    name, config = tokenizer.origin.name, tokenizer.config
    if prompt.examples:
        raise InputError(f"--prompt-examples is for decoder-only models, and {name} has an encoder")
    is_t5 = "t5" in config.model_type
    if is_t5 and tokenizer.tags and prompt.wording == 1 and not prompt.template:
        logger.warning(
            "%s was imported with T5's instruction, and keeps it. To use its own tags, import it again", name
        )
    elif (tokenizer.tags and not (is_t5 and prompt.template)) or tokenizer.has_two_sides:
        if prompt.template:
            raise InputError(f"{name} takes language tags, not a --prompt-template")
        return TagLayout(*_tag_places(tokenizer), (tokenizer.eos,), tokenizer.tags, tokenizer.tags)
    start = (_decoder_start(tokenizer), *tokenizer.around_text()[0])
    template = prompt.template or (T5_TEMPLATE if is_t5 else "{source}")
    languages = dict.fromkeys(code for pair in taught_directions(tokenizer, prompt) for code in pair)
    return InstructionLayout(tokenizer, template, start, list(languages))


def taught_directions(tokenizer: HubTokenizer, prompt: Prompt) -> list[Direction]:
    """Those that a model as it was published is limited to, if that is known. An empty side stands for any."""
    if tokenizer.has_two_sides:
        sides = ("source_lang", "target_lang") if tokenizer.is_marian else ("src_lang", "tgt_lang")
        source, target = (getattr(tokenizer.inner, side, None) or "" for side in sides)
        return [Direction(source, "" if tokenizer.tags else target)]
    if tokenizer.config.model_type != "t5" or prompt.template:
        return []
    # A fine-tuned T5 inherits the list of tasks, but was saved by a later transformers, which adds its version.
    saved = json.loads((tokenizer.origin.files() / "config.json").read_bytes())
    if "transformers_version" in saved and not ORIGINAL_T5.fullmatch(tokenizer.origin.name):
        return []
    tasks = (re.fullmatch("translation_(.+)_to_(.+)", name) for name in saved.get("task_specific_params") or ())
    return [Direction(*task.groups()) for task in tasks if task]


def _tag_places(tokenizer: HubTokenizer) -> tuple[Template, Template, Template]:
    """What goes before the source, what goes after it, and what the decoder starts with."""
    eos = tokenizer.eos
    if isinstance(tokenizer.inner, transformers.MBartTokenizer):
        return (), (eos, Tag.SOURCE), (Tag.TARGET,)
    start = _decoder_start(tokenizer)
    if isinstance(tokenizer.inner, transformers.T5Tokenizer):  # MADLAD-400's tag is a word, so a ▁ comes before it
        return (*tokenizer.encode_trusted(f"<2{next(iter(tokenizer.tags))}>")[:-1], Tag.TARGET), (eos,), (start,)
    if tokenizer.has_two_sides or tokenizer.is_small100:
        return (Tag.TARGET,) if tokenizer.tags else (), (eos,), (start,)
    if getattr(tokenizer.inner, "legacy_behaviour", False):  # NLLB as it was first converted
        return (), (eos, Tag.SOURCE), (start, Tag.TARGET)
    return (Tag.SOURCE,), (eos,), (start, Tag.TARGET)  # M2M-100, NLLB and mBART-50


def _decoder_start(tokenizer: HubTokenizer) -> int:
    start = getattr(tokenizer.config, "decoder_start_token_id", None)
    if start is None:
        return tokenizer.pad if "t5" in tokenizer.config.model_type else tokenizer.eos
    return start


def length_limits(tokenizer: HubTokenizer) -> tuple[int, int]:
    """The most tokens of a framed source and of a translation."""
    config = tokenizer.config.get_text_config() if tokenizer.is_causal else tokenizer.config
    positions = getattr(config, "max_position_embeddings", None) or getattr(config, "n_positions", None)
    if not tokenizer.is_causal:
        return positions or 512, positions or 512
    target = min((positions or 4096) // 2, 1024)
    return min((positions or 4096) - target, 8192), target
