"""Draws a small Pacemaker cluster: its nodes, resources, constraints and state."""

import random
from typing import Optional

SHAPES = ["primitive"] * 5 + ["group"] * 2 + ["clone"] * 2 + ["promotable"] * 2


def element(tag: str, inner: str = "", **attributes: object) -> str:
    given = {name: value for name, value in attributes.items() if value is not None}
    text = "".join(f' {name.replace("_", "-")}="{value}"' for name, value in given.items())
    return f"<{tag}{text}>{inner}</{tag}>\n"


class Generator:
    def __init__(self, dice: random.Random) -> None:
        self.dice = dice
        self.ids = 0
        self.nodes = [f"n{number}" for number in range(1, dice.choice([2, 2, 3, 3, 4]) + 1)]
        self.online = self.nodes[: -1 if len(self.nodes) > 2 and self.chance(10) else None]
        self.is_opt_in = self.chance(10)
        self.uses_utilization = self.chance(8)
        self.uses_ping = self.chance(15)
        # The top-level resources in order, each with its shape and its primitives.
        self.units: dict[str, tuple[str, list[str]]] = {}

    def chance(self, percent: int) -> bool:
        return self.dice.random() * 100 < percent

    def part(self, tag: str, inner: str = "", **attributes: object) -> str:
        self.ids += 1
        return element(tag, inner, id=f"id{self.ids}", **attributes)

    def pairs(self, tag: str, values: dict[str, object]) -> str:
        each = (self.part("nvpair", name=name, value=value) for name, value in values.items())
        return self.part(tag, "".join(each)) if values else ""

    def meta(self) -> dict[str, object]:
        meta: dict[str, object] = {}
        if self.chance(6):
            meta["target-role"] = "Stopped"
        if self.chance(2):
            meta["is-managed"] = "false"
        if self.chance(8):
            meta["priority"] = self.dice.choice([-5, 1, 10])
        return meta

    def primitive(self, name: str, agent: str = "Dummy") -> str:
        inner = self.pairs("meta_attributes", self.meta())
        inner += element("operations", self.part("op", name="monitor", interval="10s"))
        if self.uses_utilization:
            inner += self.pairs("utilization", {"cpu": self.dice.randint(0, 2)})
        kind: dict[str, object] = {"class": "ocf", "provider": "pacemaker", "type": agent}
        return element("primitive", inner, id=name, **kind)

    def resource(self, name: str) -> str:
        shape = self.dice.choice(SHAPES)
        if shape == "primitive":
            self.units[name] = (shape, [name])
            return self.primitive(name)
        count = {"group": self.dice.randint(2, 3), "clone": self.dice.choice([1, 1, 2])}
        members = [f"{name}-{letter}" for letter in "abc"[: count.get(shape, 1)]]
        self.units[name] = (shape, members)
        agent = "Stateful" if shape == "promotable" else "Dummy"
        inner = "".join(self.primitive(member, agent) for member in members)
        meta = self.meta()
        if shape == "group":
            return element("group", self.pairs("meta_attributes", meta) + inner, id=name)
        if len(members) > 1:
            inner = self.part("group", inner)
        meta["promotable"] = str(shape == "promotable").lower()
        meta["interleave"] = str(self.chance(70)).lower()
        if self.chance(20):
            meta["clone-max"] = self.dice.randint(1, len(self.nodes))
        if shape == "promotable" and self.chance(6):
            meta["promoted-max"] = 2
        return element("clone", self.pairs("meta_attributes", meta) + inner, id=name)

    def name_in(self, unit: str) -> str:
        """The unit, or now and then one member of a group."""
        shape, members = self.units[unit]
        return self.dice.choice(members) if shape == "group" and self.chance(20) else unit

    def role_of(self, unit: str, percent: int) -> Optional[str]:
        return "Promoted" if self.units[unit][0] == "promotable" and self.chance(percent) else None

    def rule(self, role: Optional[str]) -> str:
        if self.uses_ping and self.chance(60):
            tests = self.part("expression", attribute="pingd", operation="not_defined")
            tests += self.part("expression", attribute="pingd", operation="lte", value=0)
            return self.part("rule", tests, score="-INFINITY", boolean_op="or", role=role)
        if self.chance(20):
            test = self.part("date_expression", operation="lt", end="2020-01-01")
        else:
            operation = self.dice.choice(["eq", "ne"])
            test = self.part("expression", attribute="site", operation=operation, value="east")
        return self.part("rule", test, score=self.dice.choice(["-INFINITY", 100]), role=role)

    def locations(self, unit: str) -> str:
        admitted = [node for node in self.nodes if self.is_opt_in and self.chance(80)]
        text = "".join(self.part("rsc_location", rsc=unit, node=node, score=0) for node in admitted)
        if self.chance(35):
            score = self.dice.choice(["-INFINITY", "-INFINITY", "INFINITY", 50, 200, -10])
            node, role = self.dice.choice(self.nodes), self.role_of(unit, 50)
            name = self.name_in(unit)
            text += self.part("rsc_location", rsc=name, node=node, score=score, role=role)
        if self.chance(15):
            text += self.part("rsc_location", self.rule(self.role_of(unit, 50)), rsc=unit)
        if self.chance(5):
            policy = self.dice.choice(["stop", "demote", "freeze"])
            role = self.role_of(unit, 50)
            text += self.part("rsc_ticket", rsc=unit, ticket="t", loss_policy=policy, rsc_role=role)
        return text

    def tie(self, first: str, then: str) -> str:
        kind = self.dice.choice(["both"] * 5 + ["order"] * 2 + ["with", "apart", "soft", "reverse"])
        role, own_role = self.role_of(first, 75), self.role_of(then, 50)
        first, then = self.name_in(first), self.name_in(then)
        scores = {"apart": "-INFINITY", "soft": self.dice.choice([100, -100])}
        colocation = self.part(
            "rsc_colocation",
            rsc=then,
            rsc_role=own_role,
            with_rsc=first,
            with_rsc_role=role,
            score=scores.get(kind, "INFINITY"),
        )
        if kind == "reverse":
            first, then, role, own_role = then, first, own_role, role
        order = self.part(
            "rsc_order",
            first=first,
            first_action="promote" if role else "start",
            then=then,
            then_action="promote" if own_role else "start",
            kind="Optional" if self.chance(10) else None,
            symmetrical="false" if self.chance(10) else None,
        )
        return {"order": order, "both": colocation + order, "reverse": colocation + order}.get(
            kind, colocation
        )

    def set_order(self, units: list[str]) -> str:
        def one_set(names: list[str], **attributes: object) -> str:
            references = "".join(element("resource_ref", id=name) for name in names)
            return self.part("resource_set", references, **attributes)

        needs_all = self.dice.choice(["true", "false"])
        earlier = one_set(units[:2], sequential="false", require_all=needs_all)
        return self.part("rsc_order", earlier + one_set(units[2:]))

    def constraints(self) -> str:
        units = list(self.units)
        text = "".join(map(self.locations, units))
        for index, then in enumerate(units[1:], 1):
            count = self.dice.choice([0, 0, 1, 1, 1, 2])
            firsts = self.dice.sample(units[:index], min(index, count))
            text += "".join(self.tie(first, then) for first in firsts)
        if len(units) > 2 and self.chance(8):
            text += self.set_order(sorted(self.dice.sample(units, 3)))
        return text

    def node(self, name: str) -> str:
        values: dict[str, object] = {"site": self.dice.choice(["east", "west"])}
        if self.chance(6):
            values["standby"] = "on"
        inner = self.pairs("instance_attributes", values)
        if self.uses_utilization:
            inner += self.pairs("utilization", {"cpu": self.dice.randint(2, 8)})
        return element("node", inner, id=name, uname=name)

    def state(self, name: str) -> str:
        values: dict[str, object] = {}
        if self.uses_ping:
            values["pingd"] = self.dice.choice([0, 1000, 1000, 1000])
        for shape, members in self.units.values():
            if shape == "promotable":
                values[f"master-{members[0]}"] = self.dice.choice([5, 10])
            if self.chance(3):
                values[f"fail-count-{self.dice.choice(members)}#start_0"] = "INFINITY"
        is_up = name in self.online
        inner = element("transient_attributes", self.pairs("instance_attributes", values), id=name)
        membership = "member" if is_up else "down"
        keys = f'id="{name}" uname="{name}" in_ccm="{str(is_up).lower()}" join="{membership}"'
        keys += f' crmd="{"online" if is_up else "offline"}" expected="{membership}"'
        return f"<node_state {keys}>{inner if is_up else ''}</node_state>\n"

    def cib(self) -> str:
        options: dict[str, object] = {"no-quorum-policy": "ignore"}
        options["symmetric-cluster"] = str(not self.is_opt_in).lower()
        options["placement-strategy"] = "utilization" if self.uses_utilization else "default"
        resources = "".join(
            self.resource(f"r{number}") for number in range(self.dice.randint(2, 6))
        )
        stickiness = {"resource-stickiness": self.dice.choice([0, 1, 100, 1000])}
        sections = {
            "crm_config": self.pairs("cluster_property_set", options),
            "nodes": "".join(map(self.node, self.nodes)),
            "resources": resources + '<primitive id="power" class="stonith" type="fence_xvm"/>',
            "constraints": self.constraints(),
            "rsc_defaults": self.pairs("meta_attributes", dict(stickiness)),
        }
        configuration = "".join(element(name, inner) for name, inner in sections.items())
        ticket = element("ticket_state", id="t", granted=str(self.chance(60)).lower())
        status = "".join(map(self.state, self.nodes)) + element("tickets", ticket)
        # Pacemaker would take twice as long if it had to upgrade an older schema first.
        keys = 'validate-with="pacemaker-4.0" crm_feature_set="3.20.0" have-quorum="1" dc-uuid="n1"'
        keys += ' epoch="1" num_updates="0" admin_epoch="0"'
        return f"<cib {keys}>\n{element('configuration', configuration)}{element('status', status)}</cib>\n"
