"""Tensors that are more than their elements: subclasses, and tensors that have attributes or need a gradient.

Each is sent as a plain tensor, which travels in the slot, and a call that makes from it what unpickling would.
"""

from __future__ import annotations

import sys
from typing import Any


def reduce_tensor(torch: Any, tensor: Any, *, with_gradient: bool) -> Any:
    """As `__reduce_ex__`, or None if the tensor is not in plain host memory, or its class has its own way."""
    kind, base = type(tensor), torch.Tensor
    if (
        kind.__reduce_ex__ is not base.__reduce_ex__
        or kind.__torch_dispatch__ is not base.__torch_dispatch__
        or not torch._C._has_storage(tensor)
    ):
        return None
    with torch._C.DisableTorchFunctionSubclass():
        needs_gradient = tensor.requires_grad
        if not is_strided_on_host(torch, tensor) or (needs_gradient and not with_gradient):
            return None
        plain = tensor.detach()
    return _rebuild, (plain, kind, needs_gradient, torch._utils._get_obj_state(tensor))


def is_strided_on_host(torch: Any, tensor: Any) -> bool:
    return bool(tensor.is_cpu and tensor.layout is torch.strided and not tensor.is_nested)


def _rebuild(plain: Any, kind: type, needs_gradient: bool, state: Any) -> Any:
    plain = plain.detach().requires_grad_() if needs_gradient else plain
    return sys.modules["torch"]._tensor._rebuild_from_type_v2(lambda: plain, kind, (), state)


def stacks_to_plain_tensor(torch: Any, sample: Any) -> bool:
    """Whether it is one of torchvision's tensors, whose class is lost in `torch.stack` unless the user has asked."""
    theirs, kind = sys.modules.get("torchvision.tv_tensors"), type(sample)
    return (
        theirs is not None
        and issubclass(kind, theirs.TVTensor)
        and kind.__module__.startswith("torchvision.")
        and type(sample.new_empty(0)) is torch.Tensor
    )
