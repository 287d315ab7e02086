"""FarmHash's Fingerprint64, which TensorFlow hashes words with. This is the plain twin of _native/records/words.c."""

from __future__ import annotations

from typing import NamedTuple

_PRIMES = (0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F)
_BITS = 2**64 - 1  # sums and products may run over, so each shift cuts them down first
_SEED, _OFFSET = 81, 113


def _load(word: bytes, at: int, size: int = 8) -> int:
    return int.from_bytes(word[at:][:size], "little")


def _rotated(value: int, bits: int) -> int:
    value &= _BITS
    return (value >> bits | value << (64 - bits)) & _BITS


def _folded(value: int) -> int:
    value &= _BITS
    return value ^ value >> 47


def _merged(low: int, high: int, factor: int) -> int:
    return _folded((high ^ _folded((low ^ high) * factor)) * factor) * factor & _BITS


def _up_to_16(word: bytes, factor: int) -> int:
    size = len(word)
    if size >= 8:
        head, tail = _load(word, 0) + _PRIMES[2], _load(word, -8)
        return _merged(_rotated(tail, 37) * factor + head, (_rotated(head, 25) + tail) * factor, factor)
    if size >= 4:
        return _merged(size + (_load(word, 0, 4) << 3), _load(word, -4), factor)
    if not size:
        return _PRIMES[2]
    front, back = word[0] + (word[size // 2] << 8), size + (word[-1] << 2)
    return _folded(front * _PRIMES[2] ^ back * _PRIMES[0]) * _PRIMES[2] & _BITS


def _up_to_64(word: bytes, factor: int) -> int:
    head, second, last = _load(word, 0) * _PRIMES[1 if len(word) <= 32 else 2], _load(word, 8), _load(word, -8) * factor
    ends = _rotated(head + second, 43) + _rotated(last, 30) + _load(word, -16) * _PRIMES[2]
    outer = _merged(ends, head + _rotated(second + _PRIMES[2], 18) + last, factor)
    if len(word) <= 32:
        return outer
    third, fourth = _load(word, 16) * factor, _load(word, 24)
    early, late = (ends + _load(word, -32)) * factor, (outer + _load(word, -24)) * factor
    low = _rotated(third + fourth, 43) + _rotated(early, 30) + late
    return _merged(low, third + _rotated(fourth + head, 18) + early, factor)


def _half_block(half: bytes, first: int, second: int) -> tuple[int, int]:
    start, last = first + _load(half, 0), _load(half, 24)
    total = start + _load(half, 8) + _load(half, 16)
    return (total + last) & _BITS, (_rotated(second + start + last, 21) + _rotated(total, 44) + start) & _BITS


class _Mixer(NamedTuple):
    x: int
    y: int
    z: int
    front: tuple[int, int] = (0, 0)
    back: tuple[int, int] = (0, 0)

    def after(self, block: bytes, factor: int, weight: int) -> _Mixer:
        x = _rotated(self.x + self.y + self.front[0] + _load(block, 8), 37) * factor ^ self.back[1] * weight
        y = _rotated(self.y + self.front[1] + _load(block, 48), 42) * factor + self.front[0] * weight + _load(block, 40)
        z = _rotated(self.z + self.back[0], 33) * factor
        front = _half_block(block, self.front[1] * factor, x + self.back[0])
        return _Mixer(z, y, x, front, _half_block(block[32:], z + self.back[1], y + _load(block, 16)))


def _of_blocks(word: bytes) -> int:
    y = _SEED * _PRIMES[1] + _OFFSET
    state = _Mixer(_SEED * _PRIMES[2] + _load(word, 0), y, _folded(y * _PRIMES[2] + _OFFSET) * _PRIMES[2])
    for at in range(0, len(word) - 64, 64):
        state = state.after(word[at : at + 64], _PRIMES[1], 1)
    factor, back = _PRIMES[1] + (state.z & 255) * 2, state.back[0] + (len(word) - 1) % 64
    front = state.front[0] + back
    state = state._replace(front=(front, state.front[1]), back=(back + front, state.back[1]))
    state = state.after(word[-64:], factor, 9)
    low = _merged(state.front[0], state.back[0], factor) + _folded(state.y) * _PRIMES[0] + state.z
    return _merged(low, _merged(state.front[1], state.back[1], factor) + state.x, factor)


def fingerprint(word: bytes) -> int:
    if len(word) > 64:
        return _of_blocks(word)
    return (_up_to_16 if len(word) <= 16 else _up_to_64)(word, _PRIMES[2] + 2 * len(word))
