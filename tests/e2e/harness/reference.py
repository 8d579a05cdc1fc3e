# SPDX-License-Identifier: Apache-2.0
"""The rules of docs/numerics.md in NumPy, sharing nothing with the daemon's kernels."""

import functools

import numpy as np

from .binding import Dtype, Op

# NumPy has no bf16, so such an array holds the bits.
STORAGE = {
    Dtype.F32: np.float32,
    Dtype.F64: np.float64,
    Dtype.F16: np.float16,
    Dtype.BF16: np.uint16,
    Dtype.I8: np.int8,
    Dtype.U8: np.uint8,
    Dtype.I32: np.int32,
    Dtype.I64: np.int64,
}
CANONICAL_NAN = {
    Dtype.F32: 0x7FC00000,
    Dtype.F64: 0x7FF8000000000000,
    Dtype.F16: 0x7E00,
    Dtype.BF16: 0x7FC0,
}
FLOATS = tuple(CANONICAL_NAN)
BITWISE = (Op.AND, Op.OR, Op.XOR)
REDUCTIONS = [(t, op) for t in Dtype for op in Op if t not in FLOATS or op not in BITWISE]


def bits_of(array):
    return array.view(f"u{array.itemsize}")


def widen(array, dtype):
    """Into the type that accumulates."""
    if dtype == Dtype.BF16:
        return (array.astype(np.uint32) << 16).view(np.float32)
    return array.astype(np.float32) if dtype == Dtype.F16 else array


def narrow(values, dtype):
    """Rounds to nearest, ties to even, and makes NaNs canonical."""
    if dtype == Dtype.BF16:
        bits = bits_of(values.astype(np.float32))
        array = ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)
    else:
        array = values.astype(STORAGE[dtype])
    bits_of(array)[np.isnan(values)] = CANONICAL_NAN[dtype]
    return array


def _minimum(left, right):
    """np.minimum passes NaN on, but may take either zero."""
    return np.where(
        (left == right) & np.signbit(left),
        left,
        np.where(left == right, right, np.minimum(left, right)),
    )


FLOAT_COMBINERS = {
    Op.SUM: np.add,
    Op.AVG: np.add,
    Op.PROD: np.multiply,
    Op.MIN: _minimum,
    Op.MAX: lambda left, right: -_minimum(-left, -right),
}
INTEGER_COMBINERS = {
    **FLOAT_COMBINERS,
    Op.MIN: np.minimum,
    Op.MAX: np.maximum,
    Op.AND: np.bitwise_and,
    Op.OR: np.bitwise_or,
    Op.XOR: np.bitwise_xor,
}


def _reduce_integers(inputs, op):
    total = functools.reduce(INTEGER_COMBINERS[op], inputs)
    if op != Op.AVG:
        return total
    wide = total.astype(np.int64)
    return ((wide - np.fmod(wide, len(inputs))) // len(inputs)).astype(total.dtype)


@np.errstate(all="ignore")
def reduce(inputs, placement, dtype, op, bf16_wire=False):
    """inputs and placement give each rank's array and host."""
    if dtype not in FLOATS:
        return _reduce_integers(inputs, op)
    combine = FLOAT_COMBINERS[op]
    wire = Dtype.BF16 if bf16_wire and dtype == Dtype.F32 and op in (Op.SUM, Op.AVG) else dtype

    def round_to_wire(values):
        return widen(narrow(values, wire), wire)

    partials = []
    for host in dict.fromkeys(placement):
        local = [widen(x, dtype) for x, at in zip(inputs, placement, strict=True) if at == host]
        partial = functools.reduce(combine, local)
        weight = np.float32(len(local))
        if dtype == Dtype.F16 and op == Op.AVG:
            partials.append(round_to_wire(partial / weight) * weight)
        else:
            partials.append(round_to_wire(partial))
    total = functools.reduce(combine, partials)
    if op == Op.AVG:
        total = total / total.dtype.type(len(inputs))
    return narrow(round_to_wire(total), dtype)


@np.errstate(all="ignore")
def random_array(seed, count, dtype):
    """Floats whose sum depends on the order of adding, with special values and arbitrary bits
    strewn among them; or integers over their whole range."""
    rng = np.random.default_rng(seed)
    storage = np.dtype(STORAGE[dtype])
    noise = np.frombuffer(rng.bytes(count * storage.itemsize), storage).copy()
    if dtype not in FLOATS:
        return noise
    values = rng.standard_normal(count) * 2.0 ** rng.integers(-4, 5, count)
    limits = np.finfo(np.float32 if dtype == Dtype.BF16 else storage)
    specials = np.array([0, 0, 0, np.inf, np.nan, limits.max * 0.99, limits.tiny / 4], np.float64)
    # The same places on every rank, so that special values meet each other.
    places = np.arange(5, count, 23)
    values[places] = rng.choice(specials, places.size) * rng.choice([-1.0, 1.0], places.size)
    array = narrow(values, dtype)
    array[11::37] = noise[11::37]
    return array
