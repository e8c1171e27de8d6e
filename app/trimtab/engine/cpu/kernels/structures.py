"""The kernels' structures, as the C files beside this one declare them."""

from ctypes import POINTER, Structure, c_float, c_int64, c_void_p

import torch

FORMATS = {torch.float32: 0, torch.bfloat16: 1, torch.int8: 2}
GROUP = 64
NOT_DRAWN = -2


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class Linear(Structure):
    _fields_ = _fields(c_void_p, "panels bias input_scales") + _fields(c_int64, "inputs outputs format")


class Cache(Structure):
    _fields_ = _fields(c_void_p, "keys values") + _fields(c_int64, "heads size format")


class Gate(Structure):
    _fields_ = (("site", c_int64), *_fields(c_void_p, "push probe"), ("floor", c_float))


class Edit(Structure):
    _fields_ = (
        *_fields(c_void_p, "starts columns scales shifts"),
        ("gates", POINTER(Gate)),
        ("gate_count", c_int64),
    )


class Norm(Structure):
    _fields_ = (*_fields(c_void_p, "gain bias"), ("epsilon", c_float))


class Block(Structure):
    _fields_ = (
        *_fields(Norm, "attention_norm mlp_norm query_norm key_norm"),
        ("layers", Linear * 7),
        ("cache", Cache),
        ("scale", c_float),
    )


class Decoder(Structure):
    _fields_ = (
        ("blocks", POINTER(Block)),
        *_fields(c_int64, "depth width heads into_attention into_mlp"),
        *_fields(c_void_p, "embedding positions frequencies"),
        ("rotary_scale", c_float),
        ("final_norm", Norm),
        ("head", Linear),
        ("mean_row", c_void_p),
    )
