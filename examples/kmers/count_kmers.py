"""Counts the k-mers of a random genome: a serial program that needs a few GiB."""

import random
import sys
from collections import Counter

bases, k = int(sys.argv[1]), 21
genome = "".join(random.Random(1).choices("ACGT", k=bases))
for _ in range(int(sys.argv[2])):
    counts = Counter(genome[start : start + k] for start in range(bases - k))
    print(f"{len(counts)} distinct {k}-mers")
    del counts
