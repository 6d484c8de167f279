"""Times scone_tf beside PyTorch and easyfsl, and measures its peak memory.

  python benchmarks/speed.py --records_root_dir=RECORDS --peer_python=PEERS/bin/python

RECORDS holds `caltech101` and `cifar100_small`. PEERS is an environment with torch, torchvision
and easyfsl. Both sides use a GPU if they find one. Run nothing else meanwhile.
"""

import functools
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from absl import flags

from scone_tf.core.errors import InputError, check_choice
from scone_tf.data.store import open_sources
from scone_tf.system import cli, console, runtime

PARTS = ("training", "testing", "memory")
NETWORKS = {"resnet18": ("caltech101", 2), "conv4": ("cifar100_small", 20)}  # Episodes per turn.
# Work -> batch-norm mode, what is trained, and the contestants after scone_tf.
CONTESTS = {
    "all weights, batch moments": ("batch", None, ("tuned PyTorch", "easyfsl")),
    "all weights, frozen statistics": ("frozen", None, ("tuned PyTorch",)),
    "FiLM only": ("frozen", "film", ("tuned PyTorch", "scone_tf with 1 row")),
}


def define_flags(values: flags.FlagValues) -> None:
    own: dict[str, Any] = {"flag_values": values}
    cli.define_records_flag(values)
    flags.DEFINE_string("peer_python", None, "The Python of the peers' environment.", **own)
    flags.DEFINE_list("parts", list(PARTS), "What to measure.", **own)
    flags.DEFINE_list("networks", list(NETWORKS), "ResNet-18 at 128 px, Conv4 at 32 px.", **own)
    flags.DEFINE_integer("rounds", 3, "Turns of each contestant.", 1, **own)
    flags.DEFINE_integer("episodes", None, "Per turn. A GPU wants 50 or more.", 1, **own)
    flags.DEFINE_boolean("warm", False, "Train from our cache of resized images.", **own)
    flags.DEFINE_integer("afresh", 600, "Test episodes to time afresh; scaled to 600.", 1, **own)


def spread(values: list[float], digits: int = 2) -> str:
    middle, low, high = statistics.median(values), min(values), max(values)
    return f"{middle:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def training(values: flags.FlagValues, network: str) -> None:
    import speed_ours

    source, episodes = NETWORKS[network]
    episodes = values.episodes or episodes
    store = open_sources(cli.require_records_root(values), [source])[source]
    lines, warm = [], episodes * values.rounds + 1 if values.warm else 0
    command = [values.peer_python, Path(__file__).with_name("speed_peers.py")]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with tempfile.TemporaryDirectory() as folder:
        speed_ours.write_episodes(store, Path(folder), episodes * values.rounds + 20)
        with subprocess.Popen([*command, folder, network], **pipes) as peers:

            def peer(*contestant: Any) -> Callable[[int], dict[str, float]]:
                def turn(count: int) -> dict[str, float]:
                    print(json.dumps([*contestant, count]), file=peers.stdin, flush=True)
                    if not (answer := peers.stdout.readline()):
                        raise InputError("The peers failed, as shown above. Check --peer_python.")
                    return json.loads(answer)

                return turn

            for work, (mode, trained, others) in CONTESTS.items():
                ours = functools.partial(speed_ours.Training, store, network, mode, trained)
                turns = {"scone_tf": ours(200, warm)}
                for name in others:
                    turns[name] = (
                        ours(1, warm) if name.startswith("scone_tf") else peer(name, mode, trained)
                    )
                lines += contest(work, turns, values.rounds, episodes)
    header = ["work", "contestant", "images/s", "scone_tf over it", "input wait, %"]
    print(f"Training {network}: median (least to most)\n{console.table(header, lines, 2)}\n")


def contest(work: str, turns: dict[str, Any], rounds: int, episodes: int) -> list[list[str]]:
    """Takes turns on the same episodes, in an order that alternates, after one of warm-up."""
    for turn in turns.values():
        turn(1)
    timed: dict[str, list[dict[str, float]]] = {name: [] for name in turns}
    for number in range(rounds):
        for name in list(turns)[:: -1 if number % 2 else 1]:
            timed[name].append(turns[name](episodes))
        assert len({results[-1]["images"] for results in timed.values()}) == 1
    rates = {name: [t["images"] / t["seconds"] for t in timed[name]] for name in turns}
    return [
        [
            work,
            name,
            spread(rates[name], 1),
            spread([a / b for a, b in zip(rates["scone_tf"], rates[name], strict=True)]),
            spread([100 * t["waited"] / t["seconds"] for t in timed[name]], 1),
        ]
        for name in turns
    ]


def memory(network: str) -> None:
    script, budget = Path(__file__).with_name("speed_ours.py"), 0.75
    for mode, precision in itertools.product(("frozen", "support"), ("float32", "mixed_bfloat16")):
        command = [sys.executable, script, network, mode, precision, budget]
        peak = subprocess.check_output(list(map(str, command)), text=True).strip()
        print(f"Memory, {network}, 1,000 images, {mode}, {precision}, budget {budget} GiB: {peak}")


def main(values: flags.FlagValues, arguments: list[str]) -> None:
    cli.refuse_arguments(arguments)
    for part in values.parts:
        check_choice("parts", part, PARTS)
    for network in values.networks:
        check_choice("networks", network, NETWORKS)
    if "training" in values.parts:
        cli.require(values, "peer_python")
    root = cli.require_records_root(values)
    if "memory" in values.parts:  # First, while this process holds no device.
        for network in values.networks:
            memory(network)
    if values.parts == ["memory"]:
        return
    runtime.start_tensorflow()
    import speed_ours

    print(speed_ours.describe_machine())
    for network in values.networks:
        if "training" in values.parts:
            training(values, network)
        if "testing" in values.parts:
            store = open_sources(root, ["cifar100_small"])["cifar100_small"]
            print(speed_ours.time_testing(store, network, min(values.afresh, 600)))


if __name__ == "__main__":
    sys.exit(cli.run(main, define_flags, __doc__))
