import collections

Read = collections.namedtuple("Read", "name start end")
reads = [Read(f"read{number}", number, number + 150) for number in range(2_000_000)]  # the most
print(len(reads))
