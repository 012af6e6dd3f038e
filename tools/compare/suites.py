"""The named sets of series, and zcoll's targets in them."""

from cases import ALL_SIZES, COLLECTIVES, DDP, Call, Job, Series, Target, make_series

IN_PLACE = Call(in_place=True)
FRESH = Call(fresh=True)
IN_PLACE_FRESH = Call(in_place=True, fresh=True)

MOVERS = ("broadcast", "allgather", "reduce_scatter", "alltoall")
FEW_SIZES = "8:32M:16,50004,32M"

# All contestants hold their buffers at once: 8 ranks out of place stop at half the size.
ALLREDUCES = (
    *((2, call, ALL_SIZES) for call in (Call(), IN_PLACE, FRESH, IN_PLACE_FRESH)),
    (4, Call(), ALL_SIZES),
    (4, IN_PLACE_FRESH, ALL_SIZES),
    (8, Call(), ALL_SIZES.replace("256M", "128M")),
    (8, IN_PLACE_FRESH, ALL_SIZES),
)

WITH_TARGETS: dict[str, list[Series]] = {
    "allreduce": [
        make_series(Job(ranks=ranks), call, sizes, Target(mean=2, worst=1))
        for ranks, call, sizes in ALLREDUCES
    ],
    "alloc": [
        make_series(Job(ranks=ranks, alloc=True), call, "256K:16M", Target(mean=3))
        for ranks in (2, 4)
        for call in (FRESH, IN_PLACE_FRESH)
    ],
    "bfloat16": [
        make_series(
            Job("torch"),
            Call(type="bfloat16", in_place=True, fresh=fresh),
            target=Target(mean=20),
        )
        for fresh in (False, True)
    ],
    "collectives": [
        make_series(Job(ranks=ranks), Call(name, fresh=fresh), target=Target(mean=1.5))
        for ranks, fresh in ((2, False), (2, True), (4, False))
        for name in MOVERS
    ],
    "tcp": [
        make_series(Job(link="tcp"), call, target=Target(mean=2), peers=("openmpi",))
        for call in (Call(), IN_PLACE_FRESH)
    ],
    "flat": [
        make_series(
            job,
            IN_PLACE,
            "64M,160M,320M,640M",
            Target(slowdown=1.1, growth_mib=4),
            peers=(),
        )
        for job in (Job(), Job(ranks=4), Job(link="tcp"))
    ],
}

# Each varies one thing at a time. The options of compare.py can ask for any combination.
SURVEYS: dict[str, list[Series]] = {
    "calls": [make_series(Job(), Call(name), FEW_SIZES) for name in COLLECTIVES],
    "types": [
        make_series(Job(), Call(type=name), FEW_SIZES)
        for name in ("float64", "bfloat16", "int64")
    ],
    "modes": [
        *(
            make_series(Job(), Call(name, in_place=True), FEW_SIZES)
            for name in MOVERS[1:]
        ),
        *(
            make_series(Job(), Call(name, asynchronous=True), FEW_SIZES)
            for name in ("allreduce", *MOVERS)
        ),
        make_series(Job(ranks=3), Call(), FEW_SIZES),
        *(make_series(Job(ranks=n, link="tcp"), Call(), FEW_SIZES) for n in (3, 4, 8)),
    ],
    "rooted": [
        make_series(Job(ranks=ranks), Call(name, fresh=fresh), FEW_SIZES)
        for ranks, fresh in ((3, False), (4, True), (8, False))
        for name in ("broadcast", "scatter", "reduce", "gather")
    ],
    "python": [
        make_series(Job(interface), call, FEW_SIZES)
        for interface in ("python", "torch")
        for call in (
            IN_PLACE,
            IN_PLACE_FRESH,
            Call(in_place=True, asynchronous=True),
            *map(Call, MOVERS),
        )
    ],
    "ddp": [make_series(Job("torch"), Call(DDP))],
}

SUITES = WITH_TARGETS | SURVEYS
GROUPS = {"targets": [*WITH_TARGETS], "surveys": [*SURVEYS], "all": [*SUITES]}
