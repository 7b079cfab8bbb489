"""What the dashboard shows before, during and after the loss of a host."""

import re
import signal

import pytest
from clusters import service
from playwright.sync_api import expect

CLUSTER = {"fail_after": "2s"}
CROWD = 60


@pytest.fixture(scope="module")
def crowd(cluster):
    """Puts many services on h3, and takes the others off it."""
    cluster("scale", "shop/web", "1", "--yes")
    cluster("move", "shop/web", "--to", "h2", "--yes")
    placement = {"hosts": ["h3", "h2"]}
    cluster.apply(*[service(f"s{number}", placement=placement) for number in range(CROWD)])


def lose(cluster, host):
    """Freezes a host, which is then soon lost, fenced and switched on again."""
    for kind in ("guard", "daemon"):
        cluster.signal(host, kind, signal.SIGSTOP)


def test_one_control_host_is_a_caveat_and_a_silent_daemon_is_unknown(cluster, tab):
    verdicts = ["No", "Not if a control host is lost"]
    expect(tab.verdicts).to_have_text(verdicts)
    cluster.signal("witness", "daemon", signal.SIGSTOP)
    try:
        expect(tab.banner).to_contain_text("Stale: the daemon has not answered")
        expect(tab.verdicts).to_have_text(["Unknown", "Unknown"])
        expect(tab.main.locator(".good")).to_have_count(0)
    finally:
        cluster.signal("witness", "daemon", signal.SIGCONT)
    expect(tab.banner).to_be_empty()
    expect(tab.verdicts).to_have_text(verdicts)


def test_a_failover_arrives_by_itself_and_leads_to_the_old_hosts_log(cluster, tab):
    tab.page.evaluate("window.loaded = 'once'")
    lose(cluster, "h1")
    incident = tab.card("Last incident: db recovered in")
    for part in ("h1 was lost", "detecting", "fence_sandbox confirmed", "up on h2"):
        expect(incident).to_contain_text(part)
    expect(tab.verdicts.first).to_have_text("No")
    tab.look("failover")
    incident.get_by_role("link", name="db").click()
    expect(tab.card("Log of #0 on h2")).to_be_visible()
    tab.link("earlier on h1").first.click()
    expect(tab.card("Log of #0 on h1")).to_contain_text("<script>")
    assert tab.page.evaluate("window.loaded") == "once"


def test_a_rehearsal_states_its_assumptions_and_has_all_its_rows(tab, crowd):
    total = len(tab.call("what-if", {"lose": ["host=h3"]})[1]["timeline"])
    assert total > 200
    tab.go("what-if?lose=host=h3")
    expect(tab.card("It assumes")).to_contain_text("the times that the cluster has measured")
    expect(tab.card("Timeline")).to_contain_text(f"The first 200 of {total}.")
    tab.press("Show all")
    expect(tab.cells("Event")).to_have_count(total)


def test_one_lost_host_gives_one_card_with_a_summary(cluster, tab, crowd):
    tab.go("incidents?search=@h3")
    lose(cluster, "h3")
    summary = re.compile(f"h3 affected {CROWD} services: {CROWD} recovered$")
    expect(tab.main.locator("section h2")).to_have_text([summary])
    tab.look("incidents")
    tab.press("Show all")
    expect(tab.cells("Outcome")).to_have_text(["recovered"] * CROWD)
