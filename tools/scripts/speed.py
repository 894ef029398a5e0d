"""The timings of the benchmark: one run of a compiler, and all that --speed adds about ptxas-ng."""

import os
import re
import statistics
import time
from dataclasses import dataclass, field

from programs import run

QUICK_SETTINGS = ["-O0", "--Ofast-compile=min"]
THREADED_BYTES = 1 << 20
ROUNDS = 3


class Unmeasurable(Exception):
    pass


@dataclass(frozen=True)
class Cost:
    cpu_ms: float  # user and system time of all threads
    wall_ms: float


@dataclass
class Speed:
    lines: int
    bytes: int
    quick_ms: dict[str, float] = field(default_factory=dict)  # CPU time, by setting
    phase_ms: dict[str, float] = field(default_factory=dict)  # on one thread; "" is what no phase accounts for
    wall_ms: list[float] = field(default_factory=list)  # on one thread and on two, if the file is large


def cost_of(command: list[str]) -> Cost:
    silence = [(os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0)]
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ, file_actions=silence), 0)
    if status != 0:
        raise Unmeasurable(f"{command[0]} failed on a later run")
    return Cost((usage.ru_utime + usage.ru_stime) * 1000, (time.perf_counter() - start) * 1000)


def median_costs(commands: list[list[str]], rounds: int) -> list[Cost]:
    """The commands take turns."""
    runs = [[cost_of(command) for command in commands] for _ in range(rounds)]
    return [Cost(statistics.median(cost.cpu_ms for cost in costs), statistics.median(cost.wall_ms for cost in costs))
            for costs in zip(*runs)]


def time_phases(command: list[str]) -> dict[str, float]:
    start = time.perf_counter()
    report = run([*command, "--split-compile=1", "--time-phases"]).err
    whole = (time.perf_counter() - start) * 1000
    times = {name: float(ms) for ms, name in re.findall(r"(?m)^ *([\d.]+) ms +[\d.]+%  (\w+)$", report)}
    return times | {"": whole - sum(times.values())}


def measure_speed(command: list[str], text: bytes) -> Speed:
    speed = Speed(text.count(b"\n"), len(text), phase_ms=time_phases(command))
    without_level = [word for word in command if not re.fullmatch(r"-O\d", word)]
    speed.quick_ms = {setting: cost_of([*without_level, setting]).cpu_ms for setting in QUICK_SETTINGS}
    if len(text) >= THREADED_BYTES:
        costs = median_costs([[*command, f"--split-compile={threads}"] for threads in (1, 2)], ROUNDS)
        speed.wall_ms = [cost.wall_ms for cost in costs]
    return speed


def thread_gain(speeds: list[Speed]) -> str:
    walls = [speed.wall_ms for speed in speeds if speed.wall_ms]
    if not walls:
        return "an unknown factor, since this run had no such file"
    one, two = (sum(side) for side in zip(*walls))
    gains = [alone / shared for alone, shared in walls]
    return (f"{one / two:.2f} times in sum ({one / 1000:.2f} s against {two / 1000:.2f} s, {len(walls)} files); "
            f"median {statistics.median(gains):.2f}, least {min(gains):.2f}")
