"""What a CUDA graph does, on a CPU: the same operations on the same memory, with no Python in between."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fairseq_ext.backends import cuda_graph
from fairseq_ext.backends.fused import backend, fixed, linear
from fairseq_ext.decoding.decoder import Decoder
from fairseq_ext.loading.options import DeviceOptions

READ_ON_THE_HOST = ("_local_scalar_dense", "item", "is_nonzero", "nonzero", "masked_select", "_unique2", "equal")


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.overloadpacket.__name__
        assert name not in READ_ON_THE_HOST, name
        assert name != "lift_fresh" or not args[0].dim(), "a tensor was sent from the host"
        assert name not in ("index", "index_put_") or all(x is None or x.dtype != torch.bool for x in args[1])
        result = operation(*args, **(kwargs or {}))
        self.operations.append((operation, args, kwargs or {}, result))
        return result

    def replay(self):
        for operation, args, kwargs, result in self.operations:
            for old, new in zip(tree_leaves(result), tree_leaves(operation(*args, **kwargs)), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


class Capturer:
    """Stands in for the real one, and keeps count."""

    def __init__(self):
        self.recordings, self.replays = [], 0

    def __call__(self, step):
        step()
        with Recording() as recording:
            step()
        self.recordings.append(recording)

        def replay():
            self.replays += 1
            recording.replay()

        return replay


def imitate_an_accelerator(monkeypatch):
    """Models that are loaded after this take an accelerator's path. Returns the capturer."""
    capturer = Capturer()
    monkeypatch.setattr(linear, "can_pack", lambda dtype: False)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)  # which rules out all that only a CPU may do
    monkeypatch.setattr(DeviceOptions, "suits_int8", False)
    monkeypatch.setattr(Decoder, "may_prune", False)
    monkeypatch.setattr(backend, "needs_static_shapes", lambda device: True)
    monkeypatch.setattr(fixed, "FEWEST_SLOTS", 32)
    monkeypatch.setattr(cuda_graph, "Capturer", lambda: capturer)
    monkeypatch.setattr(cuda_graph, "total_memory", lambda device: 1 << 34)
    return capturer
