"""Six conditions over 1 GiB of float32, beside MindSpore's debugger if installed, else NumPy."""

import sys
import tracemalloc
from importlib.util import find_spec

import numpy as np
from common import show, suite, timed

from pytest_ciresults import Watchpoint, compare_hits, evaluate_dump

TENSORS = 64
ELEMENTS = 2**22
NODES = [f"Default/Conv2D-op{number}" for number in range(TENSORS)]
WATCHPOINTS = [
    Watchpoint("has_nan", NODES),
    Watchpoint("max_gt", NODES, threshold=0),
    Watchpoint("mean_lt", NODES, threshold=9),
    Watchpoint("sd_gt", NODES, threshold=0),
    Watchpoint("too_large", NODES, abs_mean_gt=0),
    Watchpoint("all_zero", NODES, threshold=0),
]


def write_dump(root):
    folder = root / "rank_0/Net/0/1"
    random = np.random.default_rng(0)
    folder.mkdir(parents=True)
    (root / "rank_0/execution_order").mkdir()
    (root / "rank_0/execution_order/ms_global_execution_order_graph_0.csv").write_text("1\n")
    for number in range(TENSORS):
        values = random.standard_normal(ELEMENTS, np.float32) + 0.1
        np.save(
            folder / f"Conv2D.Conv2D-op{number}.0.0.{1000 + number}.output.0.DefaultFormat.npy",
            values,
        )


def ours(root):
    return evaluate_dump(root, WATCHPOINTS, iteration=1)


def real_debugger(root):
    from mindspore.offline_debug import dbg_services

    debugger = dbg_services.DbgServices(dump_file_path=str(root))
    debugger.initialize(net_name="Net", is_sync_mode=True)
    for number, each in enumerate(WATCHPOINTS, 1):
        nodes = {node: {"rank_id": [0], "root_graph_id": [0], "is_output": True} for node in NODES}
        parameters = [
            dbg_services.Parameter(own.name, own.disabled, own.value) for own in each.parameters
        ]
        debugger.add_watchpoint(number, int(each.condition), nodes, parameters)
    return debugger.check_watchpoints(1)


def plain_numpy(root):
    tensors = (np.load(path).astype(np.float64) for path in root.rglob("*.npy"))
    return [
        (np.isnan(x).any(), x.max(), x.mean(), x.std(ddof=1), abs(x).mean(), (x == 0).mean())
        for x in tensors
    ]


def main():
    rival = real_debugger if find_spec("mindspore") else plain_numpy
    with suite({}) as root:
        write_dump(root)
        theirs = rival(root)  # also loads it, and the files into the page cache
        if rival is real_debugger:
            result = compare_hits(theirs, ours(root), rtol=1e-9)
            if not result:
                sys.exit(str(result))
        fast = timed(ours, root, repeat=5)
        slow = timed(rival, root, repeat=2)
        tracemalloc.start()
        ours(root)
        peak = tracemalloc.get_traced_memory()[1] / 2**20
    what = f"{fast:.2f} s in {peak:.0f} MiB; {rival.__name__.replace('_', ' ')} {slow:.2f} s"
    show(what, f"{slow / fast:.1f} times", "8 times the real debugger")


if __name__ == "__main__":
    main()
