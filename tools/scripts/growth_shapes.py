"""PTX of the shapes that make a compiler slow. Each function takes a size, which is about its count of instructions."""

import random
from typing import Callable, Iterable, Iterator

Lines = Iterator[str]
HEADER = ".version 8.8\n.target sm_90a\n.address_size 64\n"
SHAPES: dict[str, Callable[[int], Lines]] = {}
ACCUMULATORS = 16


def shape(make: Callable[[int], Lines]) -> Callable[[int], Lines]:
    SHAPES[make.__name__.replace("_", "-")] = make
    return make


def kernel(body: Iterable[str], values: int = 1, name: str = "k", accumulators: int = ACCUMULATORS) -> Lines:
    """The body has the pointer a, the thread's index t, the uniform m, sums r<>, and the free p, q, i, x, b and v<>."""
    yield f".visible .entry {name}(.param .u64 out, .param .u32 count) {{"
    yield f".reg .pred p, q; .reg .b32 r<{accumulators}>, v<{values}>, i, x, t, m; .reg .b64 a, b;"
    yield "ld.param.u64 a, [out]; ld.param.u32 m, [count]; mov.u32 t, %tid.x;"
    yield from (f"add.u32 r{j}, t, {7 * j};" for j in range(accumulators))
    yield from body
    yield from (f"st.global.u32 [a+{4 * j}], r{j};" for j in range(accumulators))
    yield "ret; }"


def r(j: int) -> str:
    return f"r{j % ACCUMULATORS}"


def mix(j: int) -> str:
    return f"mad.lo.u32 {r(j)}, {r(j)}, {r(7 * j + 3)}, t;"


def load(name: str, j: int) -> str:
    return f"ld.volatile.global.u32 {name}, [a+{4 * j}];"


def store(j: int) -> str:
    return f"st.global.u32 [a+{4 * j}], {r(j)};"


def skip(j: int, body: str) -> str:
    return f"setp.lt.u32 p, {r(j)}, {j}; @p bra L{j}; {body} L{j}:"


# One huge block


@shape
def block(size: int) -> Lines:
    return kernel(f"ld.global.u32 x, [a+{4 * j}]; mad.lo.u32 {r(j)}, {r(7 * j + 3)}, x, {r(j)};"
                  for j in range(size // 2))


@shape
def block_of_arithmetic(size: int) -> Lines:
    rng = random.Random(1)
    names = ["add.u32", "xor.b32", "mul.lo.u32", "mul.rn.f32", "min.s32", "sub.u32", "add.f32"]
    return kernel(f"{rng.choice(names)} {r(j)}, {r(j)}, {r(j + rng.randrange(1, 16))};" for j in range(size))


@shape
def block_of_stores(size: int) -> Lines:
    yield ".shared .align 4 .b8 s[16384];"
    yield from kernel(f"ld.shared.u32 x, [s+{28 * j % 16384}]; add.u32 {r(j)}, {r(j)}, x; {store(j)} "
                      f"st.shared.u32 [s+{4 * j % 16384}], {r(j + 5)};" for j in range(size // 4))


@shape
def chain(size: int) -> Lines:
    return kernel("add.u32 r0, r0, t; add.u64 a, a, 4; ld.global.u32 x, [a]; xor.b32 r0, r0, x;"
                  for _ in range(size // 4))


@shape
def independent(size: int) -> Lines:
    return kernel(f"mul.lo.u32 x, t, {2 * j + 3}; st.global.u32 [a+{4 * j}], x;" for j in range(size // 2))


@shape
def guards(size: int) -> Lines:
    return kernel(f"setp.lt.u32 p, {r(j + 1)}, {j}; @p {mix(j)} @!p {store(j)}" for j in range(size // 3))


@shape
def guarded_loads(size: int) -> Lines:
    """Into registers that nothing else writes."""
    return kernel((f"setp.lt.u32 p, t, {j}; @p {load(f'v{j}', j)} add.u32 r0, r0, v{j}; {mix(0) * 2}"
                   for j in range(size // 5)), size // 5)


@shape
def warp_operations(size: int) -> Lines:
    return kernel(skip(j, f"shfl.sync.bfly.b32 x, {r(j)}, 1, 31, m; add.u32 {r(j)}, {r(j)}, x; {mix(j + 1) * 5}")
                  + " bar.sync 0;" for j in range(size // 10))


@shape
def divisions(size: int) -> Lines:
    """Each has a rare path of its own."""
    return kernel(f"div.rn.f32 {r(j)}, {r(j)}, {r(j + 1)}; rem.u32 {r(j + 2)}, {r(j)}, m;" for j in range(size // 100))


@shape
def atomics(size: int) -> Lines:
    return kernel(f"atom.global.add.u32 x, [a+{4 * j}], 1; L{j}: atom.global.cas.b32 i, [a], 0, x; "
                  f"setp.ne.u32 p, i, 0; @p bra L{j}; membar.gl;" for j in range(size // 20))


@shape
def asynchronous_copies(size: int) -> Lines:
    yield ".shared .align 16 .b8 s[16384];"
    yield from kernel(f"cp.async.ca.shared.global [s+{16 * j % 16384}], [a+{16 * j}], 16; cp.async.commit_group; "
                      f"cp.async.wait_group 2; ld.shared.u32 x, [s+{4 * j % 16384}]; add.u32 {r(j)}, {r(j)}, x;"
                      for j in range(size // 5))


@shape
def warpgroup_products(size: int) -> Lines:
    product = "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {r0, r1, r2, r3}, a, a, 1, 1, 1, 0, 0; "
    return kernel(f"mov.u32 i, 0; L{j}: wgmma.fence.sync.aligned; {product * 2} wgmma.commit_group.sync.aligned; "
                  f"wgmma.wait_group.sync.aligned 1; add.u32 i, i, 1; setp.lt.u32 p, i, m; @p bra L{j};"
                  for j in range(size // 30))


# Many blocks


@shape
def diamonds(size: int) -> Lines:
    return kernel(f"setp.lt.u32 p, {r(j + 1)}, {j}; @p bra E{j}; {mix(j) * 11} {store(j)} bra J{j}; "
                  f"E{j}: {mix(j + 2) * 14} J{j}:" for j in range(size // 30))


@shape
def small_blocks(size: int) -> Lines:
    return kernel(skip(j, f"{mix(j)} {store(j)}") for j in range(size // 4))


@shape
def early_exits(size: int) -> Lines:
    return kernel([*(f"{mix(j % 2)} {store(j)} setp.eq.u32 p, r0, {j}; @p bra END;" for j in range(size // 4)), "END:"])


@shape
def early_returns(size: int) -> Lines:
    return kernel(f"{mix(j)} {store(j)} setp.eq.u32 p, {r(j)}, {j}; @p ret;" for j in range(size // 4))


@shape
def nested_branches(size: int) -> Lines:
    count = size // 5
    return kernel([*(f"{mix(0)} setp.lt.u32 p, r0, {j}; @p bra L{j};" for j in range(count)),
                   *(f"{store(j)} L{j}: {mix(0)}" for j in reversed(range(count)))])


@shape
def loops(size: int) -> Lines:
    return kernel(f"mov.u32 i, 0; L{j}: mad.wide.u32 b, i, 4, a; ld.global.u32 x, [b]; add.u32 {r(j)}, {r(j)}, x; "
                  f"{mix(j) * 4} add.u32 i, i, 1; setp.lt.u32 p, i, m; @p bra L{j};" for j in range(size // 11))


@shape
def one_loop(size: int) -> Lines:
    body = (skip(j, f"mad.lo.u32 x, m, {j}, t; xor.b32 {r(j)}, {r(j)}, x; {mix(j) * 6}") for j in range(size // 10))
    return kernel(["mov.u32 i, 0; TOP:", *body, "add.u32 i, i, 1; setp.lt.u32 p, i, m; @p bra TOP;"])


@shape
def deep_loops(size: int) -> Lines:
    """One nest, in which each loop has its own counter."""
    depth = size // 10
    return kernel([*(f"mov.u32 v{j}, 0; L{j}: {mix(0) * 6}" for j in range(depth)),
                   *(f"add.u32 v{j}, v{j}, 1; setp.lt.u32 p, v{j}, m; @p bra L{j};" for j in reversed(range(depth)))],
                  depth)


@shape
def deep_divergent_loops(size: int) -> Lines:
    depth = size // 10
    return kernel([*(f"L{j}: {mix(0) * 5} setp.eq.u32 p, r0, {j}; @p bra E{j};" for j in range(depth)),
                   *(f"{mix(0)} bra L{j}; E{j}: {store(0)}" for j in reversed(range(depth)))])


@shape
def deep_exits(size: int) -> Lines:
    """Each loop of a nest can be left for good."""
    depth = size // 12
    return kernel([*(f"L{j}: {mix(0) * 5} setp.eq.u32 p, r0, {j}; @p bra E{j};" for j in range(depth)),
                   *(f"setp.lt.u32 p, r0, {j}; @p bra L{j};" for j in reversed(range(depth))), "bra END;",
                   *(f"E{j}: st.global.u32 [a+{4 * j}], r0; bra END;" for j in range(depth)), "END:"])


@shape
def irreducible_loops(size: int) -> Lines:
    """Many cycles with two entries each."""
    return kernel(f"setp.lt.u32 p, {r(j)}, m; @p bra B{j}; A{j}: {mix(j) * 3} B{j}: {mix(j + 1) * 3} "
                  f"setp.lt.u32 p, {r(j)}, {j}; @p bra A{j};" for j in range(size // 10))


@shape
def tangle(size: int) -> Lines:
    """One irreducible region: each block may jump to any other."""
    rng, count = random.Random(1), size // 10
    return kernel(f"L{j}: {mix(j % 4) * 8} setp.lt.u32 p, {r(j % 4)}, {j}; @p bra L{rng.randrange(count)};"
                  for j in range(count))


@shape
def overlapping_loops(size: int) -> Lines:
    """Each block may jump a little way back or ahead."""
    count = size // 10
    return kernel(f"L{j}: {mix(j % 4) * 8} setp.lt.u32 p, {r(j % 4)}, {j}; "
                  f"@p bra L{min(count - 1, j + 3) if j % 2 else max(0, j - 5)};" for j in range(count))


# Many values at once. A million instructions have 30,000.


def with_live_values(size: int, middle: Iterable[str]) -> Lines:
    count = size * 3 // 100
    return kernel([*(load(f"v{j}", j) for j in range(count)), *middle,
                   *(f"mad.lo.u32 r0, r0, t, v{j};" for j in reversed(range(count)))], count)


@shape
def live_values(size: int) -> Lines:
    count = size * 3 // 100
    return with_live_values(size, (f"mad.lo.u32 v{j % count}, v{j % count}, v{(7 * j + 3) % count}, t;"
                                   for j in range(size // 10)))


@shape
def live_around_loop(size: int) -> Lines:
    count = size * 3 // 100
    return with_live_values(size, ["TOP:", *(f"mad.lo.u32 v{j}, v{j}, v{(j + 1) % count}, t;" for j in range(count)),
                                   "setp.lt.u32 p, v0, m; @p bra TOP;"])


@shape
def rotating_values(size: int) -> Lines:
    count = size * 3 // 100
    return with_live_values(size, ["TOP: mov.u32 x, v0;", *(f"mov.u32 v{j - 1}, v{j};" for j in range(1, count)),
                                   f"add.u32 v{count - 1}, x, t; setp.lt.u32 p, x, m; @p bra TOP;"])


@shape
def live_across_blocks(size: int) -> Lines:
    count = size * 3 // 100
    return with_live_values(size, (skip(j, f"add.u32 v{j}, v{j}, {r(j)}; {mix(j) * 12}") for j in range(count)))


@shape
def live_predicates(size: int) -> Lines:
    count = size * 3 // 100
    return kernel([f".reg .pred c<{count}>;", *(f"{load('x', j)} setp.lt.u32 c{j}, x, t;" for j in range(count)),
                   *(f"@c{j} {mix(0)}" for j in reversed(range(count)))])


@shape
def common_values(size: int) -> Lines:
    """Few values are live, until those that are computed twice are shared."""
    count = size // 32
    return kernel(f"mad.lo.u32 x, t, {j % count + 2}, m; xor.b32 r0, r0, x; " + skip(j, mix(j) * 12)
                  for j in range(2 * count))


@shape
def local_array(size: int) -> Lines:
    words = size * 3 // 100
    return kernel([f".local .align 4 .b8 l[{4 * words}];", *(f"st.local.u32 [l+{4 * j}], t;" for j in range(words)),
                   *(skip(j, f"ld.local.u32 x, [l+{4 * (7 * j % words)}]; add.u32 x, x, {r(j)}; {mix(j) * 10} "
                             f"st.local.u32 [l+{4 * j}], x;") for j in range(words))])


# Switches


def cases(count: int) -> Lines:
    yield from (f"L{j}: mul.lo.u32 r0, r1, {j + 2}; {mix(0) * 5} st.global.u32 [a+{4 * j}], r0; bra END;"
                for j in range(count))
    yield "END:"


@shape
def switch_by_comparisons(size: int) -> Lines:
    count = size // 10
    return kernel([*(f"setp.eq.u32 p, t, {3 * j}; @p bra L{j};" for j in range(count)), "bra END;", *cases(count)])


@shape
def switch_by_table(size: int) -> Lines:
    count = size // 10
    return kernel([f"T: .branchtargets {', '.join(f'L{j}' for j in range(count))};", "brx.idx t, T;", *cases(count)])


@shape
def interpreter(size: int) -> Lines:
    """A switch in a loop, whose cases change different values."""
    count = size // 10
    return kernel([f"TOP: {load('x', 0)} T: .branchtargets END, {', '.join(f'L{j}' for j in range(count))};",
                   "brx.idx x, T;", *(f"L{j}: {mix(j) * 8} {store(j)} bra TOP;" for j in range(count)), "END:"])


# Data and functions. At a size of a million there are 50,000 kernels, and the module has 300 MB.


@shape
def initialiser(size: int) -> Lines:
    yield f".global .align 4 .u32 table[{10 * size}] = {{0"
    yield from (f", {j * 0x9e3779b1 % (1 << 32)}" * 10 for j in range(size - 1))
    yield "};"
    yield from kernel(["mov.u64 b, table; ld.global.u32 r0, [b];"])


@shape
def variables(size: int) -> Lines:
    count = size // 250
    yield from (f".global .u32 g{j} = {j}; .global .u64 h{j} = generic(g{j});" for j in range(count))
    yield from kernel(f"ld.global.u32 x, [g{j % count}]; add.u32 r0, r0, x;" for j in range(size // 20))


@shape
def kernels(size: int) -> Lines:
    for j in range(size // 20):
        yield from kernel([f"mad.lo.u32 r0, r0, {j}, m;"] * 12, name=f"k{j}", accumulators=2)


@shape
def module(size: int) -> Lines:
    """Lines as long as those of nvcc."""
    for j in range(size // 200):
        yield from kernel((f"\t.loc\t1 {k + 1} 5\n\tld.global.u32 \tx, [a+{4 * k}];\n\t{mix(j + k)} // {'-' * 40}\n"
                           f"\tadd.u32 \t{r(k)}, {r(k)}, x;" for k in range(430)), name=f"kernel{j}")
    yield '.file 1 "module.cu"'


def call(name: str, value: str) -> str:
    return (f"{{ .param .b32 in; .param .b32 back; st.param.b32 [in], {value}; call (back), {name}, (in); "
            f"ld.param.b32 {value}, [back]; }}")


def function(j: int, body: str) -> str:
    return (f".func (.param .b32 result) f{j}(.param .b32 argument) {{ .reg .b32 x; .reg .pred p; "
            f"ld.param.b32 x, [argument]; {f'mad.lo.u32 x, x, x, {j}; ' * 12}{body} st.param.b32 [result], x; ret; }}")


@shape
def call_chain(size: int) -> Lines:
    """All of it is inlined."""
    count = size // 20
    yield from (function(j, call(f"f{j - 1}", "x") if j else "") for j in range(count))
    yield from kernel([call(f"f{count - 1}", "r0")])


@shape
def call_tree(size: int) -> Lines:
    """Each function calls the next twice, so inlining all would be exponential."""
    count = size // 25
    yield from (function(j, call(f"f{j - 1}", "x") * 2 if j else "") for j in range(count))
    yield from kernel([call(f"f{count - 1}", "r0")])


@shape
def call_sites(size: int) -> Lines:
    """One kernel calls many recursive functions."""
    count = size // 25
    yield from (function(j, f"setp.lt.u32 p, x, 9; @p bra L; {call(f'f{j}', 'x')} L:") for j in range(count))
    yield from kernel(call(f"f{j}", r(j)) for j in range(count))


@shape
def shared_callee(size: int) -> Lines:
    """Many kernels call one function, and each has data of its own."""
    yield function(0, f"setp.lt.u32 p, x, 9; @p bra L; {call('f0', 'x')} L:")
    for j in range(size // 100):
        yield f".shared .u32 s{j};"
        yield from kernel([call("f0", "r0"), f"st.shared.u32 [s{j}], r0;"], name=f"k{j}", accumulators=2)


@shape
def nested_scopes(size: int) -> Lines:
    count = size // 10
    return kernel([*(f"{{ .reg .b32 y; mul.lo.u32 y, r0, {j}; {mix(j) * 8} add.u32 r0, r0, y;" for j in range(count)),
                   "}" * count])


def text(name: str, size: int) -> Lines:
    yield HEADER
    yield from (line + "\n" for line in SHAPES[name](size))
