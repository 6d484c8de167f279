"""Times the default against `--head=means`, from file to label. They take turns.

python benchmarks/domains/speed.py DATA
"""

import statistics
import sys
import time
from pathlib import Path

import sources

import scone_tf

ROUNDS, QUERIES = 5, 48


def main(data: Path) -> None:
    source = sources.load(data, "tomato")
    examples = source.images[::30], source.labels[::30]
    classifiers = [scone_tf.FewShotClassifier(head=h).fit(*examples) for h in ("means", "auto")]
    ratios = []
    for _ in range(ROUNDS):
        seconds = []
        for classifier in classifiers:
            start = time.perf_counter()
            classifier.predict(source.images[:QUERIES])
            seconds.append(time.perf_counter() - start)
        ratios.append(seconds[0] / seconds[1])
    middle, low, high = statistics.median(ratios), min(ratios), max(ratios)
    print(f"The default runs at {middle:.2f} ({low:.2f} to {high:.2f}) of the speed of means.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
