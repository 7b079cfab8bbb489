"""Creating and editing specs, and reading their revisions."""

import json
import re

from clusters import process, service
from playwright.sync_api import expect


def open_editor(cluster, tab, name):
    cluster.apply(service(name, priority=1))
    tab.go(f"spec?name=service/{name}")
    tab.press("Edit")


def test_a_config_a_secret_and_a_service_that_uses_them_are_created(cluster, tab):
    for kind in ("Config", "Secret"):
        tab.go("specs")
        tab.press(f"New {kind}")
        tab.edit("key: value", f"key: text-of-{kind}")
        tab.press("Preview")
        expect(tab.preview).to_contain_text(f"create {kind.lower()} example")
        tab.run()
    tab.go("services")
    tab.press("New Service")
    env = "env: {A: {config: example/key}, B: {secret: example/key}}"
    tab.edit("command:", f"{env}\n      command:")
    tab.press("Preview")
    expect(tab.preview).to_contain_text("start on h")
    tab.look("editor")
    tab.run()
    assert cluster.status_of("example")["state"] == "up"

    tab.go("specs")
    expect(tab.cells("Used by")).to_have_text("example")
    tab.card("Secrets").get_by_role("link").first.click()
    tab.press("Replace values")
    tab.edit('"key":', '"key": second-text')
    tab.press("Preview")
    expect(tab.preview).to_contain_text("+ data.key: (hidden)")
    expect(tab.preview).to_contain_text("affect service example")
    expect(tab.preview).not_to_contain_text("second-text")
    assert "text-of-Secret" not in tab.page.content()


def test_a_new_spec_is_refused_if_its_name_is_taken_before_it_runs(cluster, tab):
    tab.go("specs")
    tab.press("New Config")
    tab.edit("example", "contested")
    tab.press("Preview")
    expect(tab.button("Run")).to_be_visible()
    cluster.apply({"kind": "Config", "name": "contested", "data": {"key": "theirs"}})
    tab.press("Run")
    expect(tab.preview).to_contain_text("has changed since it was read")
    assert "theirs" in cluster.yaml_of("config/contested")


def test_an_edit_cannot_replace_another_service(cluster, tab):
    open_editor(cluster, tab, "mine")
    tab.edit("name: mine", "name: db")
    tab.press("Preview")
    expect(tab.preview).to_contain_text("service/db exists already, and this text would replace it")
    expect(tab.button("Run")).to_be_hidden()
    tab.edit("name: db", "name: copy")
    tab.press("Preview")
    expect(tab.preview).to_contain_text("It does not rename or remove service/mine")


def test_a_stale_edit_is_refused_and_the_newer_spec_can_be_loaded(cluster, tab):
    open_editor(cluster, tab, "shared")
    tab.edit("priority: 1", "priority: 2")
    tab.press("Preview")
    expect(tab.preview.locator("del")).to_have_text("- priority: 1")
    expect(tab.preview.locator("ins")).to_have_text("+ priority: 2")
    cluster.apply(service("shared", priority=3))
    tab.press("Run")
    expect(tab.preview).to_contain_text("has changed since it was read")
    tab.press("Load the newer spec")
    expect(tab.editor).to_have_value(re.compile("priority: 3"))
    expect(tab.page.get_by_role("group", name="Your text")).to_contain_text("priority: 2")
    tab.edit("priority: 3", "priority: 4")
    tab.press("Preview")
    tab.run()
    assert "priority: 4" in cluster.yaml_of("shared")


def test_a_job_that_failed_as_stale_cannot_be_retried(cluster, tab):
    open_editor(cluster, tab, "raced")
    tab.edit("priority: 1", "priority: 2")
    tab.press("Preview")
    expect(tab.button("Run")).to_be_visible()
    # The pause lets both edits become jobs, so that the second fails only once it starts.
    cluster("job", "pause")
    try:
        cluster.apply(service("raced", priority=3), flags=["--detach"])
        tab.press("Run")
        expect(tab.main.locator("h2 .badge")).to_have_text("queued")
    finally:
        cluster("job", "resume")
    expect(tab.main.locator("h2 .badge")).to_have_text("failed")
    expect(tab.main).to_contain_text("has changed since it was read")
    expect(tab.actions).to_have_count(0)
    job = tab.page.url.split("=")[-1]
    _, refusal = tab.call("jobs", {"key": "again", "operation": {"retry": {"job": job}}})
    assert refusal["code"] == "version_changed"
    assert "priority: 3" in cluster.yaml_of("raced")


def test_escape_and_back_ask_before_they_lose_text(cluster, tab):
    open_editor(cluster, tab, "draft")
    tab.edit("priority: 1", "priority: 2")
    address = tab.page.url
    questions = []
    answers = iter(["dismiss", "dismiss", "dismiss", "accept"])

    def answer(question):
        questions.append(question.message)
        getattr(question, next(answers))()

    tab.page.on("dialog", answer)
    tab.page.keyboard.press("Escape")
    tab.page.keyboard.press("Escape")
    with tab.page.expect_event("dialog"):
        tab.page.evaluate("history.back()")
    expect(tab.page).to_have_url(address)
    expect(tab.editor).to_be_visible()
    expect(tab.editor).to_have_value(re.compile("priority: 2"))
    tab.page.keyboard.press("Escape")
    expect(tab.dialog).to_be_hidden()
    tab.page.remove_listener("dialog", answer)
    assert questions == ["Throw away what you have typed?"] * 4


def test_errors_name_lines_that_the_editor_numbers(tab):
    tab.go("services")
    tab.press("New Service")
    lines = [
        "kind: Service",
        "name: flawed",
        "after: [absent]",
        "resources:",
        "  - name: server",
        "    process:",
        "      command: [sleep, '1']",
        "      env: {A: {secret: missing/key}}",
    ]
    tab.editor.fill("\n".join(lines))
    expect(tab.page.locator(".line-numbers")).to_have_text("1 2 3 4 5 6 7 8")
    tab.press("Preview")
    expect(tab.preview).to_contain_text(re.compile("line 3: .*absent"))
    expect(tab.preview).to_contain_text(re.compile("line 8: .*missing"))
    expect(tab.preview).not_to_contain_text("`")


def test_an_emptied_editor_offers_no_run(tab):
    tab.go("spec?name=service/db")
    tab.press("Edit")
    for text, answer in (("# Nothing.\n", "There is no spec"), ("---\n", "change nothing")):
        tab.editor.fill(text)
        tab.press("Preview")
        expect(tab.preview).to_contain_text(answer)
        expect(tab.button("Run")).to_be_hidden()


def test_a_line_that_another_resource_has_shows_as_one_added_line(cluster, tab):
    first = process("sleep", "9998", name="first")
    second = process("sleep", "9999", name="second", restarts=7)
    cluster.apply(service("twins", resources=[first, second]))
    cluster.apply(service("twins", resources=[{**first, "restarts": 7}, second]))
    tab.go("spec?name=service/twins")
    expect(tab.main.locator("ins")).to_have_text(["+ restarts: 7"])
    expect(tab.main.locator("del")).to_have_count(0)


def test_a_diff_marks_as_few_lines_as_it_can(tab):
    diff = "async (texts) => (await import('/ui/diff.js')).diffLines(...texts)"
    lines = tab.page.evaluate(diff, ["a\nb\nc\nd\ne", "x\nd\nb\nc\nd\ny"])
    assert lines == ["- a", "+ x", "+ d", "  b", "  c", "  d", "- e", "+ y"]


def test_a_rollback_previews_its_revision_its_diff_and_its_restarts(cluster, tab):
    cluster.apply(service("undone", resources=[process("sleep", "1111")]))
    cluster.apply(service("undone", resources=[process("sleep", "2222")]))
    tab.go("spec?name=service/undone")
    tab.press("Roll back")
    expect(tab.preview).to_contain_text("From revision 2 back to revision 1.")
    expect(tab.preview.locator("del")).to_contain_text("2222")
    expect(tab.preview.locator("ins")).to_contain_text("1111")
    expect(tab.preview).to_contain_text(f"restart on {cluster.host_of('undone')}")
    tab.run()
    assert "1111" in cluster.yaml_of("undone")


def test_a_halted_rollout_shows_on_both_pages_with_links_for_commands(cluster, tab, new_tab):
    cluster.apply(service("shop/halted"))
    broken = service("shop/halted", resources=[process("/no/such/program")])
    assert cluster.attempt("apply", "-f", "-", "--yes", text=json.dumps(broken)).returncode == 1
    for address in ("spec?name=service/shop/halted", "service?name=shop/halted"):
        tab.go(address)
        warning = tab.main.locator(".notice", has_text="the rollout of shop/halted is halted")
        expect(warning.get_by_role("link")).to_have_text(
            ["Roll back shop/halted", "Clear shop/halted"]
        )
        expect(warning).not_to_contain_text(re.compile("`|drover"))

    team = new_tab()
    team.paste_token(tab.page.url, cluster.token("team", "viewer:shop"))
    team.go("service?name=shop/halted")
    expect(team.main).to_contain_text("the rollout of shop/halted is halted")

    tab.press("Roll back")
    tab.run()
    tab.go("service?name=shop/halted")
    expect(tab.main.locator(".notice")).to_have_count(0)


def test_a_spec_names_its_owner_and_can_be_deleted(cluster, tab):
    cluster.apply(service("owned"), flags=["--owner", "repo"])
    tab.go("spec?name=service/owned")
    expect(tab.main).to_contain_text("This spec belongs to repo.")
    tab.press("Delete")
    expect(tab.preview).to_contain_text(f"stop on {cluster.host_of('owned')}")
    tab.run()
    assert cluster.attempt("export", "owned").returncode == 2
