"""The mgr's module, called as releases after Ceph 16 call it. The lab covers Ceph 16."""

import json
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

SOURCE = Path(__file__).parents[2] / "crates/drover-ceph/mgr/drover/module.py"


class Refusal(Exception):
    pass


@pytest.fixture
def module(monkeypatch):
    """Its names, loaded among stand-ins for Ceph's own modules."""
    for name in ("ceph.deployment.inventory", "ceph.deployment.service_spec"):
        monkeypatch.setitem(sys.modules, name, Mock())
    commands = SimpleNamespace(make_registry_subtype=lambda name: type(name, (), {}))
    mgr = SimpleNamespace(MgrModule=type("MgrModule", (), {}), CLICommandBase=commands)
    orch = Mock(Orchestrator=object, OrchestratorError=Refusal, handle_orch_error=lambda it: it)
    monkeypatch.setitem(sys.modules, "mgr_module", mgr)
    monkeypatch.setitem(sys.modules, "orchestrator", orch)
    return SimpleNamespace(**runpy.run_path(str(SOURCE)))


def spec(kind, **own):
    whole = {"service_type": kind, "spec": own}
    return SimpleNamespace(service_type=kind, preview_only=False, to_json=lambda: whole)


def test_the_keys_that_ceph_adds_by_itself_are_passed_on(module):
    given = spec("grafana", anonymous_access=True, protocol="https")
    assert json.loads(module.text_of([given]))["spec"] == given.to_json()["spec"]


def test_it_has_a_register_of_commands(module):
    assert isinstance(module.Module.CLICommand, type)


def test_a_removal_reads_as_a_dictionary(module):
    flags = {"replace": False, "force": False, "zap": True}
    row = module.Removal({"osd": "7", "host": "h1", "state": "started", "since": "", **flags}, 12)
    keys = ("osd_id", "hostname", "drain_status", "pg_count", "zap")
    assert [row.get(it) for it in keys] == [7, "h1", "started", 12, True]


def test_an_osd_is_added_although_ceph_passes_another_argument(module):
    backend, group = module.Module(), spec("osd")
    backend.add_daemon = lambda it: [it]
    assert backend.create_osds(group, False) == [group]


def test_volumes_that_are_to_be_kept_are_not_zapped(module):
    with pytest.raises(Refusal, match="--no-destroy"):
        module.Module().remove_osds(["7"], zap=True, no_destroy=True)
