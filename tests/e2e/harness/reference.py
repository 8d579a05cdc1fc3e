# SPDX-License-Identifier: Apache-2.0
"""The rules of docs/numerics.md in NumPy, sharing nothing with the daemon's kernels."""

import functools

import numpy as np

from .binding import Dtype, Op, Wire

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
SCALES = np.geomspace(0.2, 60, 256)  # one for each value of a byte
INT8_RUN, INT8_LARGEST_CODE = 32, 126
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


def round_to_int8(values):
    """Each run becomes whole multiples of its scale. Inf and NaN stay."""
    runs = np.pad(values, (0, -values.size % INT8_RUN)).reshape(-1, INT8_RUN)
    finite = np.isfinite(runs)
    largest = np.abs(runs).max(axis=1, where=finite, initial=0, keepdims=True)
    least_scale = largest / np.float32(INT8_LARGEST_CODE)
    scale = ((bits_of(least_scale) + 0xFFFF) & 0xFFFF0000).view(np.float32)  # up to bf16
    codes = np.rint(np.where(finite & (scale > 0), runs / scale, 0)).astype(np.int8)
    return np.where(finite, codes * scale, runs).ravel()[: values.size]


@np.errstate(all="ignore")
def reduce(inputs, placement, dtype, op, wire=Wire.EXACT):
    """inputs and placement give each rank's array and host."""
    if dtype not in FLOATS:
        return _reduce_integers(inputs, op)
    combine = FLOAT_COMBINERS[op]
    adds = op in (Op.SUM, Op.AVG)
    wire_type = Dtype.BF16 if wire == Wire.BF16 and dtype == Dtype.F32 and adds else dtype

    def round_to_wire(values):
        if wire == Wire.INT8 and dtype in (Dtype.F32, Dtype.BF16) and adds:
            return round_to_int8(values)
        return widen(narrow(values, wire_type), wire_type)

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

    def noise(count, kind=storage):
        words = count * np.dtype(kind).itemsize // 8 + 1
        return rng.bit_generator.random_raw(words).view(kind)[:count]

    if dtype not in FLOATS:
        return noise(count)
    values = rng.random(count, np.float64 if dtype == Dtype.F64 else np.float32)
    values -= 0.5
    # Each scale has a full mantissa, so each product has one too.
    values *= SCALES.astype(values.dtype).take(noise(count, np.uint8))
    limits = np.finfo(np.float32 if dtype == Dtype.BF16 else storage)
    specials = np.array([0, 0, 0, np.inf, np.nan, limits.max * 0.99, limits.tiny / 4], np.float64)
    # The same places on every rank, so that special values meet each other.
    specials = np.concatenate([specials, -specials])
    values[5::23] = specials[rng.integers(specials.size, size=values[5::23].size)]
    array = narrow(values, dtype)
    array[11::37] = noise(array[11::37].size)
    return array


@np.errstate(all="ignore")
def gradient_array(seed, count, dtype):
    """Floats that pack, as gradients under bf16 autocast do, with some of random_array()'s."""
    values = np.random.default_rng(seed).standard_normal(count, np.float32)
    values[count // 2 : count // 2 + 200] *= 2.0**-130  # subnormal in f32 and bf16
    array = narrow(widen(narrow(values, Dtype.BF16), Dtype.BF16), dtype)
    rare = array[7::499]
    rare[:] = random_array(seed, rare.size, dtype)
    return array
