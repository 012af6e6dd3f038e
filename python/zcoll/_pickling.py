"""Named values as a list of buffers: a pickle, and after it the memory of each array and tensor."""

import ctypes
import io
import pickle
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from zcoll._errors import InvalidError


@dataclass
class _Contents:
    """Stands for an object that others refer to, and that must therefore be loaded in place."""

    value: Any


def dump(values: dict[str, Any]) -> list[memoryview]:
    """The buffers share the arrays' memory."""
    head = io.BytesIO()
    buffers: list[pickle.PickleBuffer] = []
    pickler = _Pickler(head, protocol=5, buffer_callback=buffers.append)
    pickler.dump({name: _capture(value) for name, value in values.items()})
    return [head.getbuffer(), *(buffer.raw() for buffer in buffers)]


def load(values: dict[str, Any], buffers: Sequence[bytearray]) -> None:
    """Make `values` what was dumped. The new arrays own the buffers."""
    loaded = pickle.loads(buffers[0], buffers=buffers[1:])
    for name, value in loaded.items():
        if isinstance(value, _Contents):
            loaded[name] = _load_in_place(name, values.get(name), value.value)
    values.clear()
    values.update(loaded)


def _has_state_dict(value: Any) -> bool:
    return hasattr(type(value), "state_dict") and hasattr(
        type(value), "load_state_dict"
    )


def _is_trained_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return bool(
        torch and torch.is_tensor(value) and value.requires_grad and value.is_leaf
    )


def _capture(value: Any) -> Any:
    if _has_state_dict(value):
        return _Contents(value.state_dict())
    return _Contents(value.detach()) if _is_trained_tensor(value) else value


def _load_in_place(name: str, target: Any, contents: Any) -> Any:
    """Also drops gradients, which the failed step may have left half reduced."""
    if _has_state_dict(target):
        target.load_state_dict(contents)
        if hasattr(target, "zero_grad"):
            target.zero_grad()
    elif _is_trained_tensor(target) and target.shape == contents.shape:
        target.detach().copy_(contents)
        target.grad = None
    else:
        raise InvalidError(
            f"this rank has no state.{name} to load the job's into; "
            "give every rank's State the same models, optimizers and parameters"
        )
    return target


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if _has_state_dict(value) or _is_trained_tensor(value):
            raise InvalidError(
                f"the state holds a {type(value).__name__} inside another value, where it "
                "cannot be restored in place; make it an attribute of the state itself"
            )
        torch = sys.modules.get("torch")
        if not torch or type(value) is not torch.Tensor:
            return NotImplemented
        dense = value.layout == torch.strided and not value.is_nested
        if not dense or value.is_quantized or value.is_meta or value.numel() == 0:
            return NotImplemented
        # torch's own pickling copies a tensor's whole storage several times.
        flat = value.detach().cpu().resolve_conj().resolve_neg().contiguous()
        memory = (ctypes.c_char * flat.nbytes).from_address(flat.data_ptr())
        memory.owner = flat
        description = value.dtype, tuple(value.shape), value.device.type
        return _make_tensor, (pickle.PickleBuffer(memory), *description)


def _make_tensor(memory: bytearray, dtype: Any, shape: Any, device: str) -> Any:
    import torch

    # The copy is a tensor like any other, which can be resized.
    return torch.frombuffer(memory, dtype=dtype).view(shape).to(device, copy=True)
