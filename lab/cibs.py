#!/usr/bin/env python3
"""Compares imported CIBs with what Pacemaker's scheduler makes of them.

usage: cibs.py generate FOLDER COUNT | compare FOLDER DROVER

Between the two, `simulate-cibs FOLDER/*` runs on a whole machine that has Pacemaker's tools.
"""

import json
import random
import subprocess
import sys
import xml.etree.ElementTree as ElementTree
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Optional

from cib_generator import Generator

Json = dict[str, Any]
# For each primitive, how many copies run, and under `ID promoted` how many are primaries.
Counts = Counter[str]
LEAST_AGREEMENT = 0.95
# This file is generated, and the one that Pacemaker leaves when it has acted on it is imported.
GIVEN, SETTLED = "given.xml", "settled.xml"


def generate(folder: Path, count: int) -> None:
    for seed in range(count):
        generator = Generator(random.Random(seed))
        case = folder / f"{seed:04}"
        case.mkdir(parents=True, exist_ok=True)
        text = generator.cib()
        # Pacemaker is slow under emulation, so its answers are kept while the question stands.
        if not (case / GIVEN).exists() or (case / GIVEN).read_text() != text:
            for stale in case.iterdir():
                stale.unlink()
            (case / GIVEN).write_text(text)
            (case / "nodes").write_text("\n".join(generator.online) + "\n")


def pacemaker_runs(result: Path) -> Counts:
    counts: Counts = Counter()
    resources = ElementTree.parse(result).findall("revised_cluster_status/resources//resource")
    if not resources:
        sys.exit(f"{result} has no result")
    for resource in resources:
        name, role = resource.attrib["id"].split(":")[0], resource.attrib["role"]
        if role != "Stopped" and not resource.attrib["resource_agent"].startswith("stonith"):
            counts[name] += 1
            counts[f"{name} promoted"] += role == "Promoted"
    return +counts


def ask(drover: str, *words: object, given: Optional[str] = None) -> Json:
    command = [drover, *map(str, words), "--json"]
    done = subprocess.run(command, input=given, capture_output=True, text=True)
    if done.returncode not in (0, 3):
        sys.exit(f"{' '.join(command)} exited with {done.returncode}: {done.stdout}{done.stderr}")
    answer: Json = json.loads(done.stdout)
    return answer


def drover_runs(specs: list[Json], copies: dict[str, int], primaries: set[str]) -> Counts:
    counts: Counts = Counter()
    for service in (spec for spec in specs if spec["kind"] == "Service"):
        is_promoted = service["name"] in primaries
        for resource in service.get("resources", []):
            name, role = resource["name"], resource.get("role")
            if not resource.get("disabled"):
                counts[name] = is_promoted if role == "primary" else copies.get(service["name"], 0)
                counts[f"{name} promoted"] = is_promoted and role == "promotable"
                if resource.get("ocf", {}).get("promote"):
                    counts[f"{name} promoted"] = counts[name]
    return +counts


def placed(drover: str, cib: Path) -> Counts:
    specs = ask(drover, "import", "pacemaker", cib)["specs"]
    answer = ask(drover, "place", "--partial", "-f", "-", given=json.dumps(specs))
    copies = {name: len(hosts) for name, hosts in answer["assignments"].items()}
    primaries = {name for name, roles in answer.get("roles", {}).items() if "primary" in roles}
    return drover_runs(specs, copies, primaries)


def simulated(drover: str, specs: list[Json], lost: str) -> Counts:
    answer = ask(drover, "what-if", "--lose", lost, "-f", "-", given=json.dumps(specs))
    services = answer["services"]
    copies = {service["name"]: len(service["hosts"]) for service in services}
    primaries = {service["name"] for service in services if service.get("primary")}
    return drover_runs(specs, copies, primaries)


def compare_case(drover: str, case: Path) -> list[tuple[str, Counts, Counts]]:
    """Each situation of a case, with what Pacemaker runs in it and what Drover does."""
    at_rest = pacemaker_runs(case / "rest.xml")
    situations = [(f"{case.name} as given", at_rest, placed(drover, case / GIVEN))]
    specs = ask(drover, "import", "pacemaker", case / SETTLED)["specs"]
    for result in sorted(case.glob("lose-*.xml")):
        lost = result.stem.removeprefix("lose-")
        runs = simulated(drover, specs, lost)
        situations.append((f"{case.name} without {lost}", pacemaker_runs(result), runs))
    return situations


def compare(folder: Path, drover: str) -> bool:
    cases = sorted(result.parent for result in folder.glob("*/done"))
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda case: compare_case(drover, case), cases))
    situations = [situation for case in results for situation in case]
    for name, theirs, ours in situations:
        if theirs != ours:
            print(f"{name}: more {dict(ours - theirs)}, fewer {dict(theirs - ours)}")
    agreeing = sum(all(theirs == ours for _, theirs, ours in case) for case in results)
    exceeding = sum(any(ours - theirs for _, theirs, ours in case) for case in results)
    same = sum(theirs == ours for _, theirs, ours in situations)
    stuck = len(list(folder.glob("*/stuck")))
    print(f"Pacemaker could not finish its own transition in {stuck} CIBs, which are left out")
    print(f"{same} of {len(situations)} situations agree")
    print(f"{agreeing} of {len(cases)} CIBs agree in all, and in {exceeding} Drover runs more")
    return bool(cases) and exceeding == 0 and agreeing >= LEAST_AGREEMENT * len(cases)


if __name__ == "__main__":
    if len(sys.argv) != 4 or sys.argv[1] not in ("generate", "compare"):
        sys.exit(__doc__)
    elif sys.argv[1] == "generate":
        generate(Path(sys.argv[2]), int(sys.argv[3]))
    else:
        sys.exit(0 if compare(Path(sys.argv[2]), sys.argv[3]) else 1)
