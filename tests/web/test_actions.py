"""The buttons: who is offered which, what their previews say, and the jobs that they make."""

import json
import re

import pytest
from clusters import service
from playwright.sync_api import expect


@pytest.fixture
def ticket_hook(cluster):
    """A pre-hook that lets a service stop only for a reason that names a ticket."""
    script = "case $DROVER_WHY in ticket*) ;; *) echo name a ticket; exit 1;; esac"
    keys = {"on": ["service.stop"], "phase": "pre", "command": ["sh", "-c", script]}
    cluster.apply({"kind": "Hook", "name": "ticket", **keys})
    yield
    cluster("delete", "hook/ticket", "--yes")


def queued_job(cluster, *words):
    return cluster(*words, "--at", "2h", "--yes")["job"]["id"]


def test_the_reason_reaches_the_pre_hook_of_a_preview(cluster, tab, ticket_hook):
    cluster.apply(service("guarded"))
    tab.go("service?name=guarded")
    tab.press("Stop")
    expect(tab.preview).to_contain_text("name a ticket")
    expect(tab.button("Run")).to_be_hidden()
    tab.page.get_by_label("Reason").fill("ticket 7")
    tab.press("Preview")
    tab.run()
    assert cluster.status_of("guarded")["state"] == "stopped"


def test_the_job_of_a_preview_is_marked_as_one(cluster, tab, ticket_hook):
    cluster("stop", "db", "--dry-run", "--why", "ticket 8")
    tab.go("jobs?search=ticket+8+service.stop+db")
    expect(tab.cells("State")).to_have_text(["preview"])
    tab.cells("Job").get_by_role("link").click()
    expect(tab.card("service.stop db preview")).to_be_visible()
    expect(tab.main).to_contain_text("This was only a preview")
    expect(tab.cells("State")).to_have_text(["done", "not run", "not run"])
    expect(tab.actions).to_have_count(0)


def test_enter_never_runs_a_preview(cluster, tab):
    cluster.apply(service("steady"))
    tab.go("service?name=steady")
    tab.button("Stop").press("Enter")
    for _ in range(3):
        expect(tab.button("Run")).to_be_visible()
        expect(tab.button("Run")).not_to_be_focused()
        tab.page.keyboard.press("Enter")
    expect(tab.preview).to_contain_text("wait for steady to stop")
    assert "service.stop" not in json.dumps(tab.call("jobs?search=steady"))


def test_a_move_shows_the_cost_of_a_soft_rule_and_works_by_keyboard(cluster, tab):
    rule = {"rule": "apart", "level": "rack", "weight": 5, "members": ["noisy", "quiet"]}
    cluster.apply(
        {"kind": "Group", "name": "spread", **rule},
        service("noisy", placement={"hosts": ["h3"]}),
        service("quiet", placement={"hosts": ["h2", "h3"]}),
    )
    [cost] = next(fit["costs"] for fit in cluster("why", "quiet")["hosts"] if fit["host"] == "h3")
    tab.go("service?name=quiet")
    expect(tab.card("Where it could go").locator("tr", has_text="at a cost")).to_contain_text(cost)
    tab.button("Move").press("Enter")
    expect(tab.page.get_by_role("combobox")).to_be_focused()
    tab.page.keyboard.type("h3")
    tab.page.keyboard.press("Tab")
    tab.page.keyboard.type("ticket 9\n")
    expect(tab.preview).to_contain_text(f"On h3 it breaks a soft rule: {cost}")
    assert cluster.host_of("quiet") == "h2"
    tab.look("preview")
    for _ in ("Close", "Preview", "Run"):
        tab.page.keyboard.press("Tab")
    tab.page.keyboard.press("Enter")
    expect(tab.card("service.move quiet done")).to_be_visible()
    expect(tab.main).to_contain_text("ticket 9")
    assert cluster.host_of("quiet") == "h3"
    cluster("delete", "group/spread", "quiet", "noisy", "--yes")


def test_a_scale_previews_the_counts_and_the_hosts(tab):
    tab.go("service?name=shop/web")
    tab.press("Scale")
    tab.page.get_by_label("Replicas").fill("3")
    tab.press("Preview")
    expect(tab.preview).to_contain_text("From 2 instances to 3.")
    expect(tab.preview.locator("ins")).to_have_text("+ replicas: 3")
    expect(tab.preview).to_contain_text("start on h")
    tab.page.get_by_label("Replicas").fill("1")
    expect(tab.button("Run")).to_be_hidden()


@pytest.mark.parametrize("label", ["Fence", "Enter maintenance"])
def test_taking_a_host_away_previews_who_is_affected_and_where_they_go(cluster, tab, label):
    tab.go("host?name=h1")
    tab.press(label)
    row = tab.preview.locator("tr", has=tab.page.get_by_role("cell", name="db", exact=True))
    expect(row.locator('[data-heading="Likely to run on"]')).to_have_text("h2")
    expect(tab.button("Run")).to_be_visible()
    assert cluster.host_of("db") == "h1"


def test_a_host_is_drained_undrained_and_given_its_service_back(cluster, tab):
    tab.go("host?name=h1")
    expect(tab.actions).to_have_text(["Enter maintenance", "Drain", "Fence"])
    tab.press("Drain")
    tab.run()
    assert cluster.host_of("db") == "h2"
    tab.go("host?name=h1")
    expect(tab.actions).to_have_text(["Undrain", "Fence"])
    tab.press("Undrain")
    tab.run()
    tab.go("host?name=h1")
    tab.press("Give back")
    tab.page.get_by_label("Service").select_option("db")
    tab.press("Preview")
    expect(tab.preview).to_contain_text("assign db to h1")
    tab.run()
    assert cluster.host_of("db") == "h1"


def test_a_hosts_maintenance_and_its_freeze_can_be_ended(cluster, tab):
    cluster("host", "maintenance", "enter", "h3", "--yes")
    cluster("host", "freeze", "h3")
    for label in ("Thaw", "Exit maintenance"):
        tab.go("host?name=h3")
        tab.press(label)
        tab.run()
    tab.go("host?name=h3")
    expect(tab.button("Enter maintenance")).to_be_visible()
    expect(tab.button("Thaw")).to_be_hidden()


def test_a_cancel_records_its_reason_and_a_retry_previews_the_diff(cluster, tab):
    cluster.apply(service("later", topology="flex", replicas=1))
    job = queued_job(cluster, "scale", "later", "2")
    tab.go(f"job?name={job}")
    expect(tab.actions).to_have_text(["Pause", "Cancel"])
    tab.press("Pause", "Run")
    expect(tab.actions).to_have_text(["Resume", "Cancel"])
    tab.press("Cancel")
    tab.page.get_by_label("Reason").fill("wrong day")
    tab.press("Run")
    expect(tab.main).to_contain_text("cancelled it: wrong day")
    expect(tab.actions).to_have_text(["Retry"])
    tab.press("Retry")
    expect(tab.preview).to_contain_text("This asks again for service.scale")
    expect(tab.preview.locator("ins")).to_have_text("+ replicas: 2")
    expect(tab.preview).to_contain_text("start on h")
    tab.run()
    expect(tab.actions).to_have_count(0)


def test_a_service_offers_only_what_its_state_allows(cluster, tab):
    cluster.apply(service("states"))
    tab.go("service?name=states")
    expect(tab.actions).to_have_text(["Move", "Restart", "Stop", "Freeze"])
    cluster("stop", "states", "--yes")
    cluster("freeze", "states")
    expect(tab.actions).to_have_text(["Start", "Thaw"])


def test_a_viewer_is_offered_no_change(cluster, new_tab):
    job = queued_job(cluster, "restart", "db")
    tab = new_tab()
    tab.paste_token(cluster("ui")["network"], cluster.token("vic", "viewer"))
    expect(tab.page.locator("#account")).to_contain_text("vic, viewer")
    pages = ["services", "specs", "service?name=db", "spec?name=service/db", "host?name=h1"]
    for address in [*pages, f"job?name={job}"]:
        tab.go(address)
        expect(tab.main.locator("section").first).to_be_visible()
        expect(tab.main.get_by_role("button")).to_have_count(0)
    cluster("job", "cancel", job)


def test_the_admin_of_a_namespace_is_offered_only_that(cluster, new_tab):
    tab = new_tab()
    tab.paste_token(cluster("ui")["local"], cluster.token("sam", "admin:shop", "--user", "nobody"))
    refused = []
    tab.page.on("response", lambda answer: answer.status == 403 and refused.append(answer.url))
    menu = ["Overview", "Hosts", "Services", "Incidents", "Jobs", "Specs"]
    expect(tab.page.locator("nav a")).to_have_text(menu)
    tab.go("disks")
    expect(tab.main).to_contain_text("This page needs a role in the whole cluster.")
    tab.go("host?name=h2")
    expect(tab.card("Services")).to_contain_text("shop/web")
    expect(tab.page.locator("#actions")).to_be_empty()
    tab.go("service?name=shop/web")
    expect(tab.button("Stop")).to_be_visible()
    tab.go("specs")
    tab.press("New Service", "Preview")
    expect(tab.preview).to_contain_text("create service shop/example")
    expect(tab.button("Run")).to_be_visible()
    tab.edit("user: nobody", "user: root")
    tab.press("Preview")
    expect(tab.preview).to_contain_text("You cannot run this: this token may not write")
    expect(tab.button("Run")).to_be_hidden()
    assert refused == []


def test_search_finds_jobs_by_number_and_reason_and_services_by_two_words(cluster, tab):
    job = cluster.apply(service("sought"), flags=["--why", "for the audit"])["job"]["id"]
    for words in ("the audit", f"{job} sought"):
        tab.go("services")
        tab.go("jobs")
        tab.page.get_by_role("searchbox").fill(words)
        expect(tab.cells("Job")).to_have_text([re.compile(rf"Job\s{job}$")])
    tab.go("services")
    tab.page.get_by_role("searchbox").fill("up shop")
    expect(tab.cells("Service")).to_have_text(["shop/web"])


def test_another_origin_cannot_make_a_job(cluster, new_tab):
    url = cluster("ui")["local"].split("#")[0] + "v1/jobs"
    tab = new_tab()
    token = cluster.token("ada", "admin")
    tab.page.route("http://localhost:9/", lambda route: route.fulfill(body="elsewhere"))
    tab.page.goto("http://localhost:9/")
    send = """([url, token, body]) => Promise.allSettled([
        fetch(url, {method: "POST", body, headers: {Authorization: `Bearer ${token}`}}),
        fetch(url, {method: "POST", body, mode: "no-cors", credentials: "include"})])"""
    stop = {"key": "k", "why": "from elsewhere", "operation": {"stop": {"service": "db"}}}
    tab.page.evaluate(send, [url, token, json.dumps(stop)])
    assert "from elsewhere" not in json.dumps(cluster("job", "ls"))
