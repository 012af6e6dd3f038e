"""One rank of a timed all-reduce of NumPy arrays, on zcoll or on mpi4py."""

from typing import Any

import numpy as np
from python_timing import Library, Loop, make_parser, sweep


def with_zcoll() -> Library:
    import zcoll

    world = zcoll.Device().world

    def maximum(number: float) -> float:
        array = np.array(number)
        world.allreduce(array, "max")
        return float(array)

    def allreduce_loop(array: Any) -> Loop:
        def loop(calls: int) -> None:
            for _ in range(calls):
                world.allreduce(array)

        return loop

    name = f"zcoll {zcoll.__version__}"
    return Library(name, world.rank, world.size, world.barrier, maximum, allreduce_loop)


def with_mpi4py() -> Library:
    import mpi4py
    from mpi4py import MPI

    world, in_place = MPI.COMM_WORLD, MPI.IN_PLACE

    def maximum(number: float) -> float:
        return float(world.allreduce(number, MPI.MAX))

    def allreduce_loop(array: Any) -> Loop:
        def loop(calls: int) -> None:
            for _ in range(calls):
                world.Allreduce(in_place, array)

        return loop

    vendor, version = MPI.get_vendor()
    name = f"mpi4py {mpi4py.__version__} on {vendor} {'.'.join(map(str, version))}"
    return Library(name, world.rank, world.size, world.Barrier, maximum, allreduce_loop)


if __name__ == "__main__":
    libraries = {"zcoll": with_zcoll, "mpi4py": with_mpi4py}
    parser = make_parser(__doc__)
    parser.add_argument("library", choices=libraries)
    options = parser.parse_args()
    sweep(libraries[options.library](), options)
