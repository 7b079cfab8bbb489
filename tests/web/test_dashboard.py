"""The dashboard, as an operator uses it. Screenshots go to target/screenshots."""

import json
import os
import signal

from conftest import TOP
from playwright.sync_api import expect

AXE = TOP / "target/axe/node_modules/axe-core/axe.min.js"
PAGES = (
    "? hosts host?name=h1 services service?name=db incidents jobs job?name={job} disks ceph specs"
    " spec?name=service/db what-if what-if?lose=rack=r2"
)


def sign_in(page, link):
    page.goto(link)
    expect(page.get_by_text("Is anything wrong?")).to_be_visible()


def go(page, address):
    old = page.query_selector("#page > *")
    page.evaluate("address => { location.hash = '#/' + address }", address)
    old.wait_for_element_state("hidden")
    expect(page.get_by_text("Loading…")).to_be_hidden()


def look(page, name):
    """Takes a picture, and has axe-core judge the page."""
    page.screenshot(path=TOP / f"target/screenshots/{name}.png", full_page=True)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), name
    if not page.evaluate("'axe' in window"):
        page.evaluate(AXE.read_text())
    found = page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]
    serious = [it for it in found if it["impact"] in ("serious", "critical")]
    assert [(it["id"], it["nodes"][0]["html"]) for it in serious] == [], name


def daemon_of(cluster, host):
    return int(next(cluster.folder.glob(f"state/*/{host}/daemon.pid")).read_text())


def test_a_failover_arrives_and_a_move_is_previewed_and_run(cluster, page):
    link = cluster.wait_for(r"http://\S+#code=\w+")
    sign_in(page, link)
    # The sandbox has one control host.
    verdicts = ["No", "Not if a control host is lost"]
    expect(page.locator(".verdict > strong")).to_have_text(verdicts)
    page.evaluate("window.loaded = 'once'")

    for kind in ("guard", "daemon"):
        pid = next(cluster.folder.glob(f"state/*/h1/{kind}.pid")).read_text()
        os.kill(int(pid), signal.SIGSTOP)
    incident = page.locator("section", has_text="Last incident: db recovered in")
    for part in ("h1 is lost", "detecting", "fence_sandbox confirmed", "db is up on h2"):
        expect(incident).to_contain_text(part)
    expect(page.locator(".verdict > strong")).to_have_text(verdicts)
    look(page, "first")

    # By keyboard alone.
    incident.get_by_role("link", name="db").press("Enter")
    page.get_by_role("button", name="Move").press("Enter")
    expect(page.get_by_role("combobox")).to_be_focused()
    page.keyboard.type("h3")
    page.keyboard.press("Tab")
    page.keyboard.type("ticket 7\n")
    expect(page.locator("dialog ol")).to_contain_text("h3")
    assert cluster("why", "db")["service"]["instances"][0]["host"] == "h2"
    look(page, "preview")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="service.move db done")).to_be_visible()
    expect(page.locator("main")).to_contain_text("ticket 7")
    assert cluster("why", "db")["service"]["instances"][0]["host"] == "h3"
    assert page.evaluate("window.loaded") == "once"

    os.kill(daemon_of(cluster, "witness"), signal.SIGSTOP)
    try:
        expect(page.get_by_role("status")).to_contain_text("Stale")
    finally:
        os.kill(daemon_of(cluster, "witness"), signal.SIGCONT)
    expect(page.get_by_role("status")).to_be_empty()

    token = page.evaluate("sessionStorage.token")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    ask = """(token) => fetch("/v1/status", {headers: {Authorization: `Bearer ${token}`}})
        .then((answer) => answer.status)"""
    assert page.evaluate(ask, token) == 401
    page.goto(link)
    expect(page.get_by_text("that link has been used")).to_be_visible()


def test_a_viewer_is_refused_and_so_is_another_origin(cluster, page):
    links = cluster("ui")
    page.goto(links["network"].split("#")[0])
    page.get_by_label("Token").fill(cluster("access", "grant", "vic", "viewer")["token"])
    look(page, "sign-in")
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_text("vic, viewer")).to_be_visible()
    go(page, "service?name=db")
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("dialog")).to_contain_text("that needs the role operator")
    expect(page.get_by_role("button", name="Run")).to_be_hidden()

    token = cluster("access", "grant", "ada", "admin")["token"]
    page.route("http://localhost:9/", lambda route: route.fulfill(body="elsewhere"))
    page.goto("http://localhost:9/")
    attack = """([url, token, body]) => Promise.allSettled([
        fetch(url, {method: "POST", body, headers: {Authorization: `Bearer ${token}`}}),
        fetch(url, {method: "POST", body, mode: "no-cors", credentials: "include"})])"""
    stop = json.dumps({"key": "k", "operation": {"stop": {"service": "db"}}})
    page.evaluate(attack, [links["local"].split("#")[0] + "v1/jobs", token, stop])
    assert "service.stop" not in json.dumps(cluster("job", "ls"))


def test_every_page_is_accessible_and_keeps_text_as_text(cluster, page):
    cluster("host", "fence", "h1", "--yes")
    cluster("wait", "db")
    spec = cluster("export", "db")["yaml"].replace("32GiB", "24GiB")
    job = cluster("apply", "-f", "-", "--why", '<b>"bold"</b>\nline', text=spec)["job"]["id"]
    sign_in(page, cluster("ui")["local"])
    texts = ""
    for width, scheme in ((1200, "light"), (380, "dark")):
        page.set_viewport_size({"width": width, "height": 700})
        page.emulate_media(color_scheme=scheme)
        for number, address in enumerate(PAGES.format(job=job).split()):
            go(page, address)
            assert page.locator("#page > .notice").count() == 0, page.inner_text("#page")
            look(page, f"{width}-{number}-{address.split('?')[0]}")
            texts += page.inner_text("main")
            assert page.locator("main img, main script, main b").count() == 0
    for text in ("<img src=x", "<script>window.pwned=1</script>", '<b>"bold"</b>', "+ needs:"):
        assert text in texts
    assert page.evaluate("window.pwned") is None


def test_an_edit_is_refused_if_the_spec_has_changed_meanwhile(cluster, page):
    sign_in(page, cluster("ui")["local"])
    go(page, "spec?name=service/shop/web")
    page.get_by_role("button", name="Edit").click()
    text = page.get_by_role("textbox", name="Spec")
    text.fill(text.input_value().replace("replicas: 2", "replicas: 1"))
    page.get_by_role("button", name="Preview").click()
    expect(page.locator("dialog")).to_contain_text("update service shop/web")
    cluster("apply", "-f", "-", text=text.input_value() + "priority: 3\n")
    page.get_by_role("button", name="Run").click()
    expect(page.locator("dialog")).to_contain_text("has changed since it was read")


def test_five_thousand_hosts_fit_on_the_map(cluster, page):
    def host(number):
        location = {"zone": f"z{number // 1000}", "rack": f"k{number // 40}"}
        keys = {"agentless": True, "location": location, "capacity": {"cpu": 8}}
        return {"kind": "Host", "name": f"m{number}", **keys}

    cluster("apply", "-f", "-", text=json.dumps([host(it) for it in range(5000)]))
    sign_in(page, cluster("ui")["local"])
    go(page, "hosts")
    expect(page.locator(".dot")).to_have_count(5004)
    page.screenshot(path=TOP / "target/screenshots/5000.png")
    page.get_by_role("link", name="rack k7", exact=True).click()
    expect(page.locator(".host")).to_have_count(40)
    page.get_by_role("searchbox").fill("m4999")
    expect(page.locator(".host")).to_have_count(1)
