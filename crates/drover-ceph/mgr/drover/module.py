"""The backend of `ceph orch`. It only translates: Drover decides everything.

It uses the standard library alone, as some packages load only once in a mgr.
"""

from __future__ import annotations

import errno
import http.client
import inspect
import json
import os
import socket
from datetime import datetime, timezone
from typing import Any

import mgr_module
import orchestrator as orch
from ceph.deployment.inventory import Device, Devices
from ceph.deployment.service_spec import ServiceSpec, service_spec_allow_invalid_from_json
from orchestrator import handle_orch_error

Json = Any
STATUS = {"up": 1, "stopped": 0, "starting": 2, "recovering": 2, "stopping": 0}


def call(*path: str, **arguments: Json) -> Json:
    """Sends the request `{path[0]: {path[1]: arguments}}` to the gateway beside this mgr."""
    request: Json = arguments or None
    for word in reversed(path):
        request = {word: request}
    folder = os.environ["DROVER_CEPH"]
    connection = http.client.HTTPConnection("drover")
    connection.sock = socket.socket(socket.AF_UNIX)
    try:
        connection.sock.settimeout(900)
        connection.sock.connect(f"{folder}/gateway.sock")
        with open(f"{folder}/token") as token:
            headers = {"Authorization": f"Bearer {token.read()}"}
        connection.request("POST", "/v1/orch", json.dumps(request), headers)
        response = connection.getresponse()
        answer = json.load(response)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise orch.OrchestratorError(f"Drover does not answer: {error}") from None
    finally:
        connection.close()
    if response.status != 200:
        code = errno.EINVAL if answer["kind"] == "bad_input" else errno.EPERM
        raise orch.OrchestratorError(f"{answer['message']}\n{answer['help']}".strip(), errno=-code)
    return answer


def say(*path: str, **arguments: Json) -> str:
    return str(call(*path, **arguments)["text"])


def moment(text: str | None) -> datetime | None:
    if text is None:
        return None
    return datetime.strptime(text[:19], "%Y-%m-%dT%H:%M:%S").replace(tzinfo=timezone.utc)


def events(kind: str, row: Json) -> list[orch.OrchestratorEvent]:
    def level(event: Json) -> str:
        return "ERROR" if "fail" in event["kind"] or "fault" in event["kind"] else "INFO"

    return [
        orch.OrchestratorEvent(moment(it["time"]), kind, row["name"], level(it), it["text"])
        for it in row["events"]
    ]


def document(spec: Json) -> Json:
    # It comes from another interpreter, whose classes are not ours.
    if spec.service_type == "host":
        return {**spec.to_json(), "service_type": "host"}
    whole = {**spec.to_json(), "preview_only": spec.preview_only}
    own = whole.get("spec", {})
    own.pop("preview_only", None)
    if spec.service_type == "osd":
        whole.setdefault("service_id", "manual")
        # `daemon add osd` leaves its numbers as text.
        counts = ("osds_per_device", "db_slots", "wal_slots")
        own.update({key: int(own[key]) for key in counts if key in own})
    return whole


def text_of(specs: list[Json]) -> str:
    return "\n".join(json.dumps(document(it)) for it in specs)


def spec_of(whole: Json) -> ServiceSpec:
    """Leaves out the keys that only a later Ceph knows."""
    known = inspect.signature(ServiceSpec._cls(whole["service_type"]).__init__).parameters
    kept = {key: it for key, it in whole.items() if key in known or key == "service_type"}
    kept["spec"] = {key: it for key, it in whole.get("spec", {}).items() if key in known}
    with service_spec_allow_invalid_from_json():
        try:
            return ServiceSpec.from_json(kept)
        except Exception:
            name = {key: whole.get(key) for key in ("service_type", "service_id", "unmanaged")}
            return ServiceSpec.from_json(name)


def device_of(disk: Json, taken: str) -> Device:
    reasons = disk["in_use"] + disk["withheld"]
    lights = {f"{key}status": "On" if light in disk["lights"] else "Off" for key, light in LIGHTS}
    about = {key: disk[key] for key in ("size", "model", "vendor")}
    return Device(
        disk["path"],
        sys_api={**about, "rotational": str(int(disk["rotational"]))},
        available=not reasons,
        rejected_reasons=reasons,
        device_id=disk["id"],
        lsm_data={"health": disk["health"], "ledSupport": lights},
        created=moment(taken),
    )


LIGHTS = [("IDENT", "ident"), ("FAIL", "fault")]


class Removal:
    """What `ceph orch osd rm status` expects of a row."""

    def __init__(self, row: Json, groups: int) -> None:
        self.osd_id, self.hostname, self.state = int(row["osd"]), row["host"], row["state"]
        self.replace, self.force, self.zap = row["replace"], row["force"], row["zap"]
        self.drain_started_at, self.groups = row["since"], groups

    def drain_status_human(self) -> str:
        return str(self.state)

    def get_pg_count(self) -> int:
        return self.groups

    def to_json(self) -> Json:
        return vars(self)

    def get(self, key: str) -> Json:
        """Ceph 20 reads a row as a dictionary."""
        return {**vars(self), "drain_status": self.state, "pg_count": self.groups}.get(key)


class Module(mgr_module.MgrModule, orch.Orchestrator):
    # Under Python 3.14, the mgr files a crash report for each module that lacks this.
    NOTIFY_TYPES: list[str] = []
    # Where Ceph has this class, it loads no module that lacks a register of commands.
    if hasattr(mgr_module, "CLICommandBase"):
        CLICommand = mgr_module.CLICommandBase.make_registry_subtype("DroverCLICommand")

    def available(self) -> tuple[bool, str, Json]:
        try:
            return True, "", {"paused": call("status")["data"]["paused"]}
        except orch.OrchestratorError as error:
            return False, str(error), {}

    def pause(self) -> None:
        call("pause")

    def resume(self) -> None:
        call("resume")

    def cancel_completions(self) -> None:
        call("cancel")

    # Ceph 20's prometheus module asks for these two, and logs a traceback each time they are missing.
    @handle_orch_error
    def get_security_config(self) -> dict[str, bool]:
        return {"security_enabled": False, "mgmt_gw_enabled": False}

    @handle_orch_error
    def node_proxy_fullreport(self, hostname: str | None = None) -> Json:
        return {}

    @handle_orch_error
    def get_hosts(self) -> list[orch.HostSpec]:
        return [orch.HostSpec(**row) for row in call("host", "ls")["data"]]

    @handle_orch_error
    def get_facts(self, hostname: str | None = None) -> Json:
        return call("host", "facts", host=hostname)["data"]

    def add_host(self, host_spec: orch.HostSpec) -> Json:
        return self.apply([host_spec])

    @handle_orch_error
    def remove_host(self, host: str, force: bool, offline: bool, *_: Json) -> str:
        return say("host", "rm", host=host, force=force, offline=offline)

    @handle_orch_error
    def drain_host(self, hostname: str, *_: Json, **__: Json) -> str:
        return say("host", "drain", host=hostname)

    @handle_orch_error
    def update_host_addr(self, host: str, addr: str) -> str:
        return say("host", "set_addr", host=host, address=addr)

    @handle_orch_error
    def add_host_label(self, host: str, label: str) -> str:
        return say("host", "label", host=host, label=label, add=True, force=False)

    @handle_orch_error
    def remove_host_label(self, host: str, label: str, force: bool = False) -> str:
        return say("host", "label", host=host, label=label, add=False, force=force)

    @handle_orch_error
    def host_ok_to_stop(self, hostname: str) -> str:
        return say("host", "ok_to_stop", host=hostname)

    @handle_orch_error
    def enter_host_maintenance(self, hostname: str, force: bool = False, **_: Json) -> str:
        return say("host", "maintenance", host=hostname, enter=True, force=force)

    @handle_orch_error
    def exit_host_maintenance(self, hostname: str, *_: Json, **__: Json) -> str:
        return say("host", "maintenance", host=hostname, enter=False, force=False)

    @handle_orch_error
    def rescan_host(self, hostname: str) -> str:
        found = call("device", "ls", hosts=[hostname], refresh=True)["data"]
        return f"{hostname} has {sum(len(it['disks']) for it in found)} disks."

    @handle_orch_error
    def get_inventory(self, host_filter: Json = None, refresh: bool = False) -> Json:
        hosts = host_filter.hosts if host_filter and host_filter.hosts else []
        labels = host_filter.labels if host_filter and host_filter.labels else []
        return [
            orch.InventoryHost(
                row["host"],
                Devices([device_of(it, row["taken"]) for it in row["disks"]]),
                row["labels"],
                row["address"],
            )
            for row in call("device", "ls", hosts=hosts, labels=labels, refresh=refresh)["data"]
        ]

    @handle_orch_error
    def zap_device(self, host: str, path: str) -> str:
        return say("device", "zap", host=host, path=path)

    @handle_orch_error
    def blink_device_light(self, ident_fault: str, on: bool, locations: Json) -> list[str]:
        return [
            say("device", "light", host=it.host, path=f"/dev/{it.dev}", light=ident_fault, on=on)
            for it in locations
        ]

    @handle_orch_error
    def describe_service(
        self, service_type: str | None = None, service_name: str | None = None, **_: Json
    ) -> list[orch.ServiceDescription]:
        now = datetime.now(timezone.utc)
        return [
            orch.ServiceDescription(
                spec_of(row["spec"]),
                size=row["size"],
                running=row["running"],
                ports=row["ports"] or [],
                virtual_ip=row["address"],
                container_image_name=row["image"],
                container_image_id=row["image_id"],
                created=moment(row["created"]),
                deleted=now if row["state"] == "removing" else None,
                last_refresh=now,
                events=events("service", row),
            )
            for row in call("ls", service_type=service_type, service_name=service_name)["data"]
        ]

    def _told_version(self, kind: str, name: str) -> Json:
        """What the daemon has told Ceph, if it tells at all."""
        if kind in ("mon", "mgr", "osd", "mds"):
            return (self.get_metadata(kind, name, {}) or {}).get("ceph_version_short")
        known = self.get("service_map")["services"].get(kind, {}).get("daemons", {})
        told = [it["metadata"] for it in known.values() if isinstance(it, dict)]
        own = [it for it in told if it.get("id") in (name, f"{kind}.{name}")]
        return own[-1].get("ceph_version_short") if own else None

    @handle_orch_error
    def list_daemons(
        self,
        service_name: str | None = None,
        daemon_type: str | None = None,
        daemon_id: str | None = None,
        host: str | None = None,
        refresh: bool = False,
    ) -> list[orch.DaemonDescription]:
        only = {"service_name": service_name, "daemon_type": daemon_type, "daemon_id": daemon_id}
        return [
            orch.DaemonDescription(
                daemon_type=row["type"],
                daemon_id=row["id"],
                hostname=row["host"],
                service_name=row["service"],
                status=orch.DaemonDescriptionStatus(STATUS.get(row["state"], -1)),
                status_desc="running" if row["state"] == "up" else row["state"],
                container_id=row["container_id"] and row["container_id"][:12],
                container_image_name=row["image"],
                container_image_id=row["image_id"],
                created=moment(row["created"]),
                started=moment(row["started"]),
                version=self._told_version(row["type"], row["id"]),
                memory_usage=row["memory"],
                ports=row["ports"],
                ip=row["address"],
                is_active=row["name"] == f"mgr.{self.get_mgr_id()}",
                last_refresh=datetime.now(timezone.utc),
                events=events("daemon", row),
            )
            for row in call("ps", host=host, **only)["data"]
        ]

    @handle_orch_error
    def apply(self, specs: list[Json], no_overwrite: bool = False, *_: Json) -> list[str]:
        text = say("apply", text=text_of(specs), no_overwrite=no_overwrite, dry_run=False)
        return text.splitlines()

    @handle_orch_error
    def plan(self, spec: list[Json]) -> Json:
        return call("apply", text=text_of(spec), no_overwrite=False, dry_run=True)["data"]

    def apply_drivegroups(self, specs: list[Json]) -> Json:
        return self.apply(specs)

    def _apply_one(self, spec: ServiceSpec) -> Json:
        return self.apply([spec])

    # Ceph's own modules call these, as for `ceph fs volume create`.
    apply_mon = apply_mgr = apply_mds = apply_rgw = apply_ingress = apply_rbd_mirror = _apply_one
    apply_nfs = apply_iscsi = apply_nvmeof = apply_smb = apply_crash = apply_container = _apply_one
    apply_prometheus = apply_node_exporter = apply_ceph_exporter = apply_alertmanager = _apply_one
    apply_grafana = apply_loki = apply_promtail = apply_snmp_gateway = _apply_one
    apply_mgmt_gateway = apply_oauth2_proxy = _apply_one

    @handle_orch_error
    def set_unmanaged(self, service_name: str, value: bool) -> str:
        return say("set_unmanaged" if value else "set_managed", name=service_name)

    @handle_orch_error
    def remove_service(self, service_name: str, force: bool = False) -> str:
        return say("rm", name=service_name, force=force)

    @handle_orch_error
    def service_action(self, action: str, service_name: str) -> list[str]:
        return [say(action, name=service_name)]

    @handle_orch_error
    def daemon_action(
        self, action: str, daemon_name: str, image: str | None = None, force: bool = False
    ) -> str:
        if action == "redeploy":
            return say("daemon", action, name=daemon_name, image=image)
        return say("daemon", action, name=daemon_name, force=force)

    @handle_orch_error
    def add_daemon(self, spec: ServiceSpec) -> list[str]:
        return [say("daemon", "add_spec", text=text_of([spec]))]

    def create_osds(self, drive_group: Json, *_: Json) -> Json:
        return self.add_daemon(drive_group)

    @handle_orch_error
    def remove_daemons(self, names: list[str]) -> list[str]:
        return [say("daemon", "rm", names=names)]

    @handle_orch_error
    def remove_osds(
        self,
        osd_ids: list[str],
        replace: bool = False,
        force: bool = False,
        zap: bool = False,
        no_destroy: bool = False,
        **parts: bool,
    ) -> str:
        if any(parts.values()):
            raise orch.OrchestratorError("an OSD is replaced whole; use --replace")
        if zap and no_destroy:
            raise orch.OrchestratorError("a zap keeps no volumes; drop --zap or --no-destroy")
        return say("osd", "rm", ids=numbers(osd_ids), replace=replace, force=force, zap=zap)

    @handle_orch_error
    def stop_remove_osds(self, osd_ids: list[str]) -> str:
        return say("osd", "stop", ids=numbers(osd_ids))

    @handle_orch_error
    def remove_osds_status(self) -> list[Removal]:
        groups = {str(it["osd"]): it["num_pgs"] for it in self.get("osd_stats")["osd_stats"]}
        return [Removal(row, groups.get(row["osd"], 0)) for row in call("osd", "status")["data"]]

    @handle_orch_error
    def upgrade_check(self, image: str | None, version: str | None) -> str:
        answer = call("upgrade", "check", image=image, ceph_version=version)
        return json.dumps(answer["data"], indent=4)

    @handle_orch_error
    def upgrade_ls(self, image: str | None, *_: Json) -> Json:
        return call("upgrade", "ls", image=image)["data"]

    @handle_orch_error
    def upgrade_start(
        self,
        image: str | None,
        version: str | None,
        daemon_types: list[str] | None = None,
        hosts: str | None = None,
        services: list[str] | None = None,
        limit: int | None = None,
    ) -> str:
        only = {
            "daemon_types": daemon_types or [],
            "hosts": (hosts or "").replace(",", " ").split(),
            "services": services or [],
            "limit": limit,
        }
        return say("upgrade", "start", to={"image": image, "ceph_version": version}, only=only)

    @handle_orch_error
    def upgrade_pause(self) -> str:
        return say("upgrade", "pause")

    @handle_orch_error
    def upgrade_resume(self) -> str:
        return say("upgrade", "resume")

    @handle_orch_error
    def upgrade_stop(self) -> str:
        return say("upgrade", "stop")

    @handle_orch_error
    def upgrade_status(self) -> orch.UpgradeStatusSpec:
        status = orch.UpgradeStatusSpec()
        vars(status).update(call("upgrade", "status")["data"])
        return status


def numbers(osd_ids: list[str]) -> list[int]:
    bare = [it[4:] if it.startswith("osd.") else it for it in osd_ids]
    if not all(it.isdecimal() for it in bare):
        raise orch.OrchestratorError("name each OSD by its number")
    return [int(it) for it in bare]
