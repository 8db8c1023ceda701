"""Mends an imported fairseq in memory.

The start-up hook runs this file by path, so that stock commands work too. It must not import the plugin.
"""

import argparse
import collections
import functools
import importlib
import importlib.util
import multiprocessing
import os
import pickle
import runpy
import sys
import types
import typing
from typing import Any

import numpy as np
import omegaconf
import torch
from fairseq import binarizer, checkpoint_utils, utils
from fairseq.data import dictionary, iterators, token_block_dataset
from fairseq.dataclass import utils as dataclass_utils
from fairseq.logging import meters
from fairseq.modules.transformer_layer import TransformerEncoderLayerBase

PLUGIN = "fairseq_ext"
DUPLICATE_ENCODER_TENSORS = [
    f"{layer}_{kind}" for layer in ("in_proj", "out_proj", "fc1", "fc2") for kind in ("weight", "bias")
]


def apply() -> None:
    if getattr(utils, "mended_by_fairseq_ext", False):
        return
    utils.mended_by_fairseq_ext = True
    _allow_checkpoint_classes()
    _mend_encoder_layer()
    _keep_bf16_off_tpu()
    _find_plugin_by_name()
    _keep_forking()
    # Language-model data is cut with np.compat.long, which NumPy 2 has dropped.
    token_block_dataset.np = _replacing(np, compat=types.SimpleNamespace(long=np.int64))


def checkpoint_classes() -> Any:
    """A context in which `torch.load` accepts the data classes of fairseq checkpoints, and still no code."""
    old_meters = [meters.AverageMeter, meters.StopwatchMeter, meters.TimeMeter]
    array_builders = [np.zeros(0).__reduce__()[0], np.float64(0).__reduce__()[0]]
    allowed: list[Any] = [
        argparse.Namespace,
        *old_meters,
        *[(meter, f"fairseq.meters.{meter.__name__}") for meter in old_meters],
        *[
            (builder, f"numpy.{core}.multiarray.{builder.__name__}")  # type: ignore[union-attr]
            for builder in array_builders
            for core in ("core", "_core")
        ],
        *[np.ndarray, np.dtype, *{type(np.dtype(code)) for code in "?bBhiIlLefd"}],
        # The first Hydra-based releases stored their config as OmegaConf objects.
        *[omegaconf.DictConfig, omegaconf.ListConfig, omegaconf.base.ContainerMetadata],
        *[omegaconf.base.Metadata, omegaconf.AnyNode, omegaconf.StringNode, omegaconf.BooleanNode],
        *[omegaconf.IntegerNode, omegaconf.FloatNode, typing.Any, collections.defaultdict],
        *[dict, list, int, float, bool, str],
    ]
    # Leaving the context disallows what it was given, so keep out what the program itself has allowed.
    already = torch.serialization.get_safe_globals()
    return torch.serialization.safe_globals([item for item in allowed if item not in already])


def _allow_checkpoint_classes() -> None:
    load = checkpoint_utils.load_checkpoint_to_cpu
    load_any_format = runpy.run_path(os.path.join(os.path.dirname(__file__), "legacy_format.py"))["load"]

    @functools.wraps(load)
    def load_checkpoint_to_cpu(path: str, *args: Any, **kwargs: Any) -> Any:
        quick = sys.modules.get(f"{PLUGIN}.loading.fairseq.quick_loading")
        read = (quick and quick.mapper(path)) or load_any_format
        checkpoint_utils.torch = _replacing(torch, load=read)
        try:
            with checkpoint_classes():
                return load(path, *args, **kwargs)
        except pickle.UnpicklingError:
            # torch's message advises turning the check off. Where the plugin is in use, it raises its own.
            if ours := sys.modules.get(f"{PLUGIN}.loading.checkpoints"):
                ours.read_checkpoint(path)
            raise
        finally:
            checkpoint_utils.torch = torch

    # Before 2.6 torch does not restrict loading, and there is nothing to mend.
    if torch.__version__ >= "2.6":
        checkpoint_utils.load_checkpoint_to_cpu = load_checkpoint_to_cpu


def _mend_encoder_layer() -> None:
    """Turn off the BetterTransformer path, which torch 2 breaks, and ignore the tensors kept for it."""
    layer_class = TransformerEncoderLayerBase
    initialise, upgrade = layer_class.__init__, layer_class.upgrade_state_dict_named

    @functools.wraps(initialise)
    def without_fast_path(self: Any, *args: Any, **kwargs: Any) -> None:
        initialise(self, *args, **kwargs)
        self.can_use_fastpath = False

    def without_duplicates(self: Any, state_dict: dict[str, Any], name: str) -> None:
        # 0.12.2 rebuilds them from the real ones as it loads; its successors reject them.
        for duplicate in DUPLICATE_ENCODER_TENSORS:
            state_dict.pop(f"{name}.{duplicate}", None)
        upgrade(self, state_dict, name)

    layer_class.__init__ = without_fast_path
    layer_class.upgrade_state_dict_named = without_duplicates


def _keep_bf16_off_tpu() -> None:
    """fairseq's parser makes `--bf16` imply `--tpu`. Undo that for our tasks where no TPU can be used."""
    to_overrides = dataclass_utils.override_module_args

    @functools.wraps(to_overrides)
    def override_module_args(args: argparse.Namespace) -> Any:
        ours = str(getattr(args, "task", "")).startswith("ext_")
        if ours and getattr(args, "bf16", False) and importlib.util.find_spec("torch_xla") is None:
            args.tpu = False
        return to_overrides(args)

    dataclass_utils.override_module_args = override_module_args


def _keep_forking() -> None:
    """From Python 3.14 a worker starts afresh by default: it imports torch for seconds, and needs its data pickled."""

    def context() -> Any:
        chosen = multiprocessing.get_start_method(allow_none=True)
        return multiprocessing.get_context("spawn" if chosen == "spawn" else "fork")

    def data_loader(*args: Any, **kwargs: Any) -> Any:
        kwargs["multiprocessing_context"] = context() if kwargs.get("num_workers") else None
        return torch.utils.data.DataLoader(*args, **kwargs)

    if sys.platform == "linux" and sys.version_info >= (3, 14):
        binarizer.Pool = dictionary.Pool = lambda processes: context().Pool(processes)
        data = _replacing(torch.utils.data, DataLoader=data_loader)
        iterators.torch = _replacing(torch, utils=_replacing(torch.utils, data=data))


def _replacing(module: types.ModuleType, **names: Any) -> Any:
    """A stand-in for one of fairseq's files, so that all other code keeps the real module."""
    return types.SimpleNamespace(**{**vars(module), **names})


def _find_plugin_by_name() -> None:
    """Let `--user-dir fairseq_ext` work from any folder, and after the plugin has been imported."""
    import_by_path = utils.import_user_module

    @functools.wraps(import_by_path)
    def import_user_module(args: Any) -> None:
        folder = getattr(args, "user_dir", None) or ""
        imported = PLUGIN in sys.modules and os.path.basename(os.path.abspath(folder)) == PLUGIN
        if folder and (imported or (folder == PLUGIN and not os.path.exists(folder))):
            importlib.import_module(f"{PLUGIN}.tasks")
        else:
            import_by_path(args)

    utils.import_user_module = import_user_module
