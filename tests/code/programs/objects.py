"""Millions of small objects, after scratch that came and went."""

from weigh import Weighed

scratch = [bytes(1000) + b"x" for _ in range(150_000)]
del scratch
with Weighed():
    index = {f"read{number}": (number, number * 0.5) for number in range(1_500_000)}
with Weighed():
    names = [str(number) * 3 for number in range(1_000_000)]
