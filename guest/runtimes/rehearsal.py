"""Typical code, which is run before the snapshot and again to find its working set."""

import sys


def squares(count: int) -> "list[int]":
    return [number * number for number in range(count)]


print(1 + 1)
print(f"{sum(squares(3))} of", {"a": 1.5})

if "numpy" in sys.modules:
    numpy = sys.modules["numpy"]
    print(numpy.arange(4).sum(), numpy.array([1.5, 2.5]) * 2)

if "pandas" in sys.modules:
    frame = sys.modules["pandas"].DataFrame({"a": [1, 2, 3], "b": [4, 5, 6]})
    print(frame["a"].sum(), frame.sum().sum())
    print(frame.sum())
