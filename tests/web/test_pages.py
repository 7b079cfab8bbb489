"""What the pages show of services and hosts."""

import re

from clusters import process, service
from playwright.sync_api import expect

PAGES = (
    "? hosts host?name=h1 services service?name=db logs?name=db incidents jobs job?name={job}"
    " disks ceph specs spec?name=service/db what-if what-if?lose=rack=r2 prove"
    " prove?service=db&fault=host"
)

# A copy of a promotable service, whose replica is always 42 behind.
COPY = """cd "$(dirname "$0")"; here=$DROVER_HOST
case $1 in
status)
    term=$(cat term 2>/dev/null || echo 1)
    following=$(test -e following-$here && echo true || echo false)
    if test -e primary-$here; then rest='"primary", "offset": 142'
    else rest='"replica", "offset": 100, "lag": 42'; fi
    echo '{"term": '$term', "following": '$following', "role": '$rest'}';;
promote) echo $DROVER_TERM >term; touch primary-$here;;
demote) rm -f primary-$here;;
leave) rm -f following-$here;;
follow) touch following-$here;;
esac"""


def test_every_page_is_accessible_and_keeps_text_as_text(cluster, tab):
    spec = cluster.yaml_of("db").replace("32GiB", "24GiB")
    job = cluster("apply", "-f", "-", "--why", '<b>"bold"</b>\nline', text=spec)["job"]["id"]
    texts = ""
    for number, address in enumerate(PAGES.format(job=job).split()):
        tab.go(address)
        assert tab.page.locator("#page > .notice").count() == 0, tab.main.inner_text()
        texts += tab.main.inner_text()
        assert tab.main.locator("img, script, b").count() == 0
        for width, scheme in ((380, "dark"), (1200, "light")):
            tab.page.set_viewport_size({"width": width, "height": 700})
            tab.page.emulate_media(color_scheme=scheme)
            tab.look(f"{width}-{number}-{address.split('?')[0]}")
    for text in ("<img src=x", "<script>window.pwned=1</script>", '<b>"bold"</b>', "+ needs:"):
        assert text in texts
    assert tab.page.evaluate("window.pwned") is None


def test_a_cell_of_the_grid_opens_its_story(cluster, tab):
    cluster.apply(
        service("pinned", resources=[process("sleep", "9999")], placement={"hosts": ["h1"]})
    )
    tab.go("prove")
    expect(tab.main).to_contain_text("add the other hosts")
    row = tab.main.get_by_role("row").filter(has_text="pinned")
    row.get_by_role("link", name="misses: stays down").click()
    expect(tab.main).to_contain_text("pinned does not survive")
    expect(tab.main).to_contain_text("h1 is lost")
    cluster("delete", "pinned", "--yes")


def test_a_failed_check_shows_what_it_printed(cluster, tab):
    check = {"exec": ["sh", "-c", "echo the disk is $((50 * 2))% full; exit 2"], "failures": 1}
    resource = process("sleep", "9999", check=check, restarts=0, timeout={"start": "1s"})
    spec = service("checked", resources=[resource], placement={"hosts": ["h1"]})
    cluster.apply(spec, flags=["--detach"])
    tab.go("service?name=checked")
    expect(tab.main.locator(".verdict pre")).to_contain_text("the disk is 100% full")
    expect(tab.button("Clear")).to_be_visible()
    cluster("delete", "checked", "--yes")


def test_a_log_opens_at_its_newest_line_and_leads_to_more(cluster, tab):
    script = "seq -f 'line %g.' 500; echo FATAL; exec sleep 9999"
    cluster.apply(service("chatty", resources=[process("sh", "-c", script)]))
    tab.go("service?name=chatty")
    log = tab.page.get_by_role("group", name="Log")
    lines = log.locator(".log > div")
    expect(lines.last).to_contain_text("FATAL")
    log.scroll_into_view_if_needed()
    expect(lines.last).to_be_in_viewport()
    expect(lines).to_have_count(30)
    tab.link("Show more").click()
    expect(lines).to_have_count(300)
    expect(lines.last).to_be_in_viewport()
    tab.press("Show more")
    expect(lines.first).to_contain_text("line 1.")
    expect(tab.button("Show more")).to_be_hidden()


def test_an_instance_shows_its_cpu_and_memory(tab):
    tab.go("service?name=shop/web")
    expect(tab.cells("Memory")).to_have_text([re.compile(r"^[\d.]+ [KM]iB$")] * 2)
    expect(tab.cells("CPU")).to_have_text([re.compile(r"^\d+% \d+ ms in all$")] * 2)


def test_replicas_show_their_timeline_and_lag_and_switch_over(cluster, tab):
    script = cluster.folder / "copy.sh"
    script.write_text(COPY)
    verbs = ("status", "promote", "demote", "leave", "follow", "seed")
    commands = {verb: ["sh", str(script), verb] for verb in verbs}
    check = {"interval": "200ms"}
    resource = process("sleep", "9999", role="promotable", commands=commands, check=check)
    keys = {"topology": "promotable", "replicas": 2, "placement": {"hosts": ["h1", "h2"]}}
    cluster.apply(service("pair", resources=[resource], **keys))
    tab.go("service?name=pair")
    expect(tab.cells("Role")).to_have_text(["primary", "replica"])
    expect(tab.cells("Timeline")).to_have_text([(cluster.folder / "term").read_text()] * 2)
    expect(tab.cells("Lag")).to_have_text(["", "42"])
    tab.look("promotable")
    tab.press("Move", "Preview")
    expect(tab.preview).to_contain_text("choose h2 as the primary of pair")
    tab.run()
    tab.go("service?name=pair")
    expect(tab.cells("Role")).to_have_text(["replica", "primary"])


def test_the_runs_of_a_scheduled_task_are_listed(cluster, tab):
    task = {"command": ["sh", "-c", "exit 3"], "every": "1s"}
    resource = {"name": "report", "task": task, "check": {"interval": "200ms"}}
    cluster.apply(service("nightly", resources=[resource]), flags=["--detach"])
    tab.go("service?name=nightly")
    expect(tab.cells("Result").first).to_contain_text("exited with code 3")
    cluster("delete", "nightly", "--yes")


def test_a_sick_host_shows_the_check_that_it_fails(cluster, tab):
    command = ["sh", "-c", "test $DROVER_HOST != h3 || { echo no route to the SAN; exit 1; }"]
    check = {"name": "san", "command": command, "remedy": "check the cable"}
    cluster.configure(checks=[check])
    expect(tab.verdicts.first).to_contain_text("1 host sick")
    expect(tab.card("Is anything wrong?")).to_contain_text("h3 sick It fails san.")
    tab.go("hosts?search=sick")
    tab.page.locator(".host").click()
    expect(tab.card("Failed checks")).to_contain_text("no route to the SAN")
    expect(tab.cells("Remedy")).to_have_text("check the cable")
    cluster.configure()
    expect(tab.card("Failed checks")).to_be_hidden()


def test_five_thousand_hosts_fit_on_the_map(cluster, tab):
    def host(number):
        location = {"zone": f"z{number // 1000}", "rack": f"k{number // 40}"}
        keys = {"agentless": True, "location": location, "capacity": {"cpu": 8}}
        return {"kind": "Host", "name": f"m{number}", **keys}

    cluster.apply(*[host(number) for number in range(5000)])
    tab.go("hosts")
    expect(tab.page.locator(".dot")).to_have_count(5004)
    tab.page.locator("h3 a", has_text=re.compile("^rack k7$")).click()
    expect(tab.page.locator(".host")).to_have_count(40)
    tab.page.get_by_role("searchbox").fill("m4999")
    expect(tab.page.locator(".host")).to_have_count(1)
