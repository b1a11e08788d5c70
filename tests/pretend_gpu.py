"""A GPU that is only pretended, so that a machine without one still finds what would fail on it.

Tensors stay on the CPU, and their storage is marked. Mixing marked and unmarked ones is an error, as is reading a
marked one in a step that would be replayed as a graph.
"""

import threading
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from fpinv.devices import Replay

ANSWERS = {"device": torch.device("cuda", 0), "is_cuda": True, "is_cpu": False}
READS = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "nonzero", "equal", "new_tensor"}
ANYWHERE = {"view_as", "expand_as", "copy_", "__set__", "_has_compatible_shallow_copy_type"}
replaying = threading.local()


def on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def marked(values):
    for value in tree_leaves(values):
        if isinstance(value, Tensor):
            value.untyped_storage().on_gpu = True
    return values


def synchronise(name):
    assert not getattr(replaying, "now", False), f"{name} waits for the GPU within a graph"


def moved(tensor, name, arguments):
    places = [str(each) for each in arguments if isinstance(each, str | torch.device)]
    others = [each for each in arguments if isinstance(each, Tensor)]
    there = name == "to" and (places[0] != "cpu" if places else on_gpu([*others, tensor][0]))
    kinds = [each.dtype for each in others] + [each for each in arguments if isinstance(each, torch.dtype)]
    if there != on_gpu(tensor):
        synchronise(name)
    result = tensor.to([*kinds, tensor.dtype][0], copy=there != on_gpu(tensor))
    return marked(result) if there else result


class Marking(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = getattr(function, "__name__", ""), options or {}
        if name == "__get__":
            answers = ANSWERS if on_gpu(arguments[0]) else {}
            return answers.get(function.__self__.__name__, function(*arguments))
        if name in ("to", "cpu"):
            return moved(arguments[0], name, [*arguments[1:], *options.values()])
        if str(options.get("device")).startswith("cuda"):
            if name == "tensor":
                synchronise(name)
            return marked(function(*arguments, **options | {"device": "cpu"}).clone())
        tensors = [each for each in tree_leaves((arguments, options)) if isinstance(each, Tensor)]
        if name in ANYWHERE or not any(map(on_gpu, tensors)):
            return function(*arguments, **options)
        here, indexed = [each for each in tensors if each.ndim and not on_gpu(each)], name.endswith("etitem__")
        assert name not in ("numpy", "__array__"), "NumPy cannot read a GPU's tensor"
        assert not here or (indexed and on_gpu(arguments[0])), f"{name} mixes devices"
        if name in READS or here:
            synchronise(name)
        return marked(function(*arguments, **options))


@contextmanager
def pretended(monkeypatch):
    """Within it, `device="cuda"` works, in new threads too."""
    run = threading.Thread.run

    def start(replay, step, capture):
        replay.step, replay.capture, replay.calls = step, capture, 0

    def call(replay):
        replaying.now, replay.calls = replay.capture and replay.calls, replay.calls + 1
        try:
            replay.step()
        finally:
            replaying.now = False

    def run_marking(thread):
        with Marking():
            run(thread)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "set_device", lambda index: None)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (2**33, 2**33))
    monkeypatch.setattr(Replay, "__init__", start)
    monkeypatch.setattr(Replay, "__call__", call)
    monkeypatch.setattr(threading.Thread, "run", run_marking)
    with Marking():
        yield
