"""A CUDA graph's rules on a CPU: tensor operations are recorded once, and none of the Python runs again."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

# These copy to the host. On a CPU they are no tensor operations, so only their Python calls show them.
TO_HOST = {Tensor.tolist, Tensor.cpu, Tensor.numpy, Tensor.__array__, Tensor.__repr__, Tensor.__format__}
# Operations with these tags wait for the device, since their result or its shape depends on the values.
WAITING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
FROM_HOST = {"lift_fresh"}
ALSO_WAITING = {"item", "is_nonzero", "_unique2"}


class Refused(Exception):
    pass


class OnTheDevice(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        names_host = function is Tensor.to and "cpu" in [
            x for x in (*args, *(kwargs or {}).values()) if type(x) is str
        ]
        if function in TO_HOST or names_host:
            raise Refused(function.__name__)
        return function(*args, **(kwargs or {}))


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name, waits = operation.overloadpacket.__name__, bool(WAITING & set(operation.tags))
        if name == "index":  # only a mask makes its shape depend on values
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        if waits or name in FROM_HOST | ALSO_WAITING:
            raise Refused(name)
        result = operation(*args, **(kwargs or {}))
        self.calls.append((operation, args, kwargs or {}, result))
        return result


def capture(work):
    with OnTheDevice(), Recorder() as recorder:
        outputs = work()

    def replay():
        for operation, args, kwargs, recorded in recorder.calls:
            for old, new in zip(tree_leaves(recorded), tree_leaves(operation(*args, **kwargs)), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)
        return outputs

    return replay
