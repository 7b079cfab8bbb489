#!/usr/bin/env python3
"""Compares `drover iallocator` with Ganeti's hail, on generated clusters.

usage: allocator.py DROVER agree COUNT | speed
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from typing import Any, Optional

Json = dict[str, Any]
HAIL = "/usr/lib/ganeti/iallocators/hail"
# With its capacity checks, hail is far slower still. The cap keeps it from starving the machine.
QUICK_HAIL = ["prlimit", f"--data={8 << 30}", HAIL, "--no-capacity-checks"]
KINDS = ["allocate", "multi-allocate", "allocate-secondary", "relocate", "node-evacuate"]
KINDS += ["change-group"]
KEYS = ["memory-size", "cpu-count", "disk-size", "disk-count", "nic-count", "spindle-use"]
POLICY = {
    "std": dict.fromkeys(KEYS, 1),
    "minmax": [{"min": dict.fromkeys(KEYS, 0), "max": dict.fromkeys(KEYS, 1 << 20)}],
    "disk-templates": ["drbd", "plain", "rbd"],
    "vcpu-ratio": 4.0,
    "spindle-ratio": 32.0,
}


def instance(dice: random.Random, template: str, largest: int) -> Json:
    disk = dice.randint(1, 20) * 1024
    return {
        "memory": dice.randint(1, largest) * 1024,
        "vcpus": dice.randint(1, 4),
        "disk_template": template,
        "disks": [{"size": disk, "mode": "rw"}],
        "disk_space_total": disk,
        "required_nodes": 2 if template == "drbd" else 1,
        "spindle_use": 1,
        "tags": [f"service:{dice.randint(1, 3)}"] if largest > 4 and dice.random() < 0.1 else [],
        "nics": [],
        "admin_state": "up",
    }


def charge(nodes: Json, it: Json, on: list[str], sign: int) -> None:
    nodes[on[0]]["free_memory"] -= sign * it["memory"]
    for name in on if it["disk_template"] != "rbd" else []:
        nodes[name]["free_disk"] -= sign * it["disk_space_total"]


def cluster(dice: random.Random, size: int, tries: int, groups: int, memory: int) -> Json:
    node = {"total_memory": memory, "free_memory": memory, "total_cpus": memory // 4096}
    node |= {"total_disk": memory * 8, "free_disk": memory * 8}
    node |= dict.fromkeys(["reserved_memory", "reserved_cpus"], 0)
    node |= dict.fromkeys(["total_spindles", "free_spindles"], 12)
    flags: Json = {"offline": False, "drained": False, "vm_capable": True, "tags": []}
    flags["ndparams"] = {"spindle_count": 12, "exclusive_storage": False}
    nodes: Json = {f"n{it}": node | flags | {"group": f"g{it % groups}"} for it in range(size)}
    instances: Json = {}
    for number in range(tries):
        it = instance(dice, dice.choice(["drbd", "drbd", "plain", "rbd"]), 4 if size > 20 else 8)
        near = range(dice.randrange(groups), size, groups)
        on = [f"n{index}" for index in dice.sample(near, it["required_nodes"])]
        charge(nodes, it, on, 1)
        if all(nodes[name]["free_memory"] > 0 < nodes[name]["free_disk"] for name in on):
            instances[f"i{number}"] = it | {"nodes": on}
        else:
            charge(nodes, it, on, -1)
    group = {"alloc_policy": "preferred", "ipolicy": POLICY, "tags": [], "networks": []}
    return {
        "version": 2,
        "cluster_tags": ["htools:iextags:service"],
        "enabled_hypervisors": ["xen-pvm"],
        "nodegroups": {f"g{it}": group | {"name": f"g{it}"} for it in range(groups)},
        "nodes": nodes,
        "instances": instances,
    }


def request(dice: random.Random, kind: str, instances: Json) -> Optional[Json]:
    def new(name: str) -> Json:
        return instance(dice, dice.choice(["drbd", "plain", "rbd"]), 16) | {"name": name}

    if kind == "allocate":
        return new("new")
    if kind == "multi-allocate":
        return {"instances": [new("new")]}
    fitting = ["plain"] if kind == "allocate-secondary" else ["drbd", "rbd"]
    names = [name for name, it in instances.items() if it["disk_template"] in fitting]
    if not names:
        return None
    name = dice.choice(names)
    return {
        "name": name,
        "instances": [name],
        "relocate_from": instances[name]["nodes"][-1:],
        "required_nodes": 1,
        "disk_space_total": instances[name]["disk_space_total"],
        "evac_mode": dice.choice(["primary-only", "secondary-only", "all"]),
        "target_groups": [],
    }


def ask(program: list[str], question: Json, limit: float = 60) -> tuple[Json, float]:
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(question, file)
        file.flush()
        began = time.monotonic()
        done = subprocess.run([*program, file.name], stdout=-1, check=True, timeout=limit)
        return json.loads(done.stdout), time.monotonic() - began


def outcome(question: Json, answer: Json) -> Optional[tuple[Json, list[str]]]:
    """The instance as it is to be, and its new nodes. None is a refusal."""
    asked, result = question["request"], answer["result"]
    if not answer["success"]:
        return None
    if asked["type"] == "allocate":
        return asked, result
    if asked["type"] == "multi-allocate":
        return (asked["instances"][0], result[0][0][1]) if result[0] else None
    it = question["instances"][asked["name"]]
    if asked["type"] == "allocate-secondary":
        return it | {"disk_template": "drbd"}, [*it["nodes"], result]
    if asked["type"] == "relocate":
        return it, it["nodes"][:-1] + result
    return (it, result[0][0][2]) if result[0] else None


def breaches(question: Json, it: Json, on: list[str]) -> list[str]:
    """The rules that these nodes break. It shares no code with either allocator."""
    nodes = {name: dict(node) for name, node in question["nodes"].items()}
    others, before = dict(question["instances"]), it.get("nodes", [])
    if before:
        charge(nodes, others.pop(question["request"]["name"]), before, -1)
    charge(nodes, it, on, 1)
    beside = [other for other in others.values() if other["nodes"][0] == on[0]]
    is_new = before[:1] != on[:1]
    cpus = sum(other["vcpus"] for other in [it, *beside])
    rules = {
        "nodes": len(set(on)) == (2 if it["disk_template"] == "drbd" else 1) and on != before,
        "group": len({nodes[name]["group"] for name in on}) == 1,
        "memory": nodes[on[0]]["free_memory"] > 0,
        "disk": all(nodes[name]["free_disk"] > 0 for name in on),
        "cpu": not is_new or cpus <= 4 * nodes[on[0]]["total_cpus"],
        "tags": not is_new or not any(set(it["tags"]) & set(other["tags"]) for other in beside),
    }
    return [rule for rule, holds in rules.items() if not holds]


def agree(drover: list[str], count: int) -> bool:
    tally: Counter[str] = Counter()
    for seed in range(count):
        dice, kind = random.Random(seed), KINDS[seed % len(KINDS)]
        size, groups = dice.randint(4, 8), 2 if kind == "change-group" else dice.randint(1, 2)
        question = cluster(dice, size, dice.randint(1, 7 * size), groups, 32768)
        asked = request(dice, kind, question["instances"])
        if asked is None:
            continue
        question["request"] = asked | {"type": kind}
        ours, theirs = (outcome(question, ask(it, question)[0]) for it in (drover, [HAIL]))
        broken = breaches(question, *ours) if ours else []
        if broken or (ours is None) != (theirs is None):
            print(f"seed {seed}, {kind}: ours {ours and ours[1]}, hail's {theirs and theirs[1]}")
            tally[f"broke {broken}" if broken else "disagreed"] += 1
        else:
            tally["both placed" if ours else "both refused"] += 1
    print(dict(tally))
    return set(tally) == {"both placed", "both refused"}


def speed(drover: list[str]) -> bool:
    is_met = True
    for size, target in [(100, 10), (1000, 100)]:
        dice = random.Random(size)
        question = cluster(dice, size, 10 * size, 1, 262144)
        question["request"] = instance(dice, "drbd", 4) | {"type": "allocate", "name": "new"}
        runs = [ask(drover, question) for _ in range(5)]
        ours, placed = sorted(it[1] for it in runs)[2], outcome(question, runs[0][0])
        theirs = ask(QUICK_HAIL, question, 300)[1]
        print(f"{size} nodes: {ours:.3f} s, hail {theirs:.2f} s", end="")
        print(f", {theirs / ours:.0f} times as fast (target {target})")
        is_met &= theirs >= target * ours and placed is not None
        is_met &= placed is None or not breaches(question, *placed)
    return is_met


if __name__ == "__main__":
    allocator, words = [*sys.argv[1:2], "iallocator"], sys.argv[2:]
    if words == ["speed"]:
        sys.exit(not speed(allocator))
    if len(words) == 2 and words[0] == "agree":
        sys.exit(not agree(allocator, int(words[1])))
    sys.exit(__doc__)
