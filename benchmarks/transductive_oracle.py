"""Compares the transductive heads' probabilities with easyfsl's, on real features.

  python benchmarks/transductive_oracle.py FOLDER --peer_python=PYTHON

FOLDER is as for transductive.py. PYTHON needs torch, numpy and easyfsl 1.5.0, but none of
easyfsl's other dependencies. Exits with 1 if a head disagrees.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy import special
from transductive import DOMAINS, draw_task, read

from scone_tf.system import runtime

PEER = Path(__file__).with_name("transductive_peer.py")
TOLERANCE = 1e-3


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peer_python", required=True)
    parser.add_argument("--sources", default=DOMAINS)
    options = parser.parse_args()
    rng, tasks = np.random.default_rng(0), []
    for source, shot in itertools.product(options.sources.split(","), (1, 5)):
        features, labels = read(options.folder, source)
        support, given, query, _ = draw_task(labels, 5, shot, rng)
        tasks.append((features[support], given, features[query]))
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, name) for name in ("tasks.npz", "answers.npz")]
        np.savez(files[0], *itertools.chain(*tasks))
        subprocess.run([options.peer_python, PEER, *files], check=True)
        theirs = dict(np.load(files[1]))

    runtime.start_tensorflow()
    from scone_tf.heads.bd_cspn import BdCspnHead
    from scone_tf.heads.laplacian_shot import LaplacianShotHead
    from scone_tf.heads.tim import TimHead

    agrees = True
    for head in (TimHead(), BdCspnHead(1, "within_class", False), LaplacianShotHead(centre=False)):
        logits = [head.classify(head.adapt(x, given), query) for x, given, query in tasks]
        ours, peers = special.softmax(np.concatenate(logits), 1), theirs[head.title]
        gap, same = np.abs(ours - peers).max(), np.sum(ours.argmax(1) == peers.argmax(1))
        print(f"{head.title}: {same} of {len(ours)} labels agree, probabilities within {gap:.1e}.")
        agrees &= bool(gap < TOLERANCE)
    return int(not agrees)


if __name__ == "__main__":
    sys.exit(main())
