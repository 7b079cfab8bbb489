"""Links, tokens and sessions, and a daemon that goes away under an open tab."""

import re

import pytest
from clusters import control_hosts, service
from playwright.sync_api import expect


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with control_hosts(tmp_path_factory.mktemp("host"), 1) as [host]:
        host.apply(service("db"))
        yield host


def test_a_link_works_once_and_signing_out_ends_its_session(cluster, new_tab):
    link = cluster("ui")["local"]
    tab = new_tab()
    tab.sign_in(link)
    token = tab.page.evaluate("sessionStorage.token")
    assert tab.call("status", token=token)[0] == 200
    tab.press("Sign out")
    expect(tab.page.get_by_label("Token")).to_be_visible()
    expect(tab.button("Use single sign-on")).to_be_hidden()
    tab.look("sign-in")
    assert tab.call("status", token=token)[0] == 401
    tab.page.goto(link)
    expect(tab.main).to_contain_text("that link has been used")


def test_a_tab_keeps_no_pasted_token_that_would_outlast_its_session(cluster, new_tab):
    tab = new_tab()
    tab.paste_token(cluster("ui")["network"], cluster.token("pat", "admin"))
    token = tab.page.evaluate("sessionStorage.token")
    tab.press("Sign out")
    expect(tab.page.get_by_label("Token")).to_be_visible()
    assert tab.call("status", token=token)[0] == 401


def test_a_revocation_closes_the_dialog_and_says_how_to_sign_in(cluster, new_tab):
    tab = new_tab()
    tab.paste_token(cluster("ui")["local"], cluster.token("rex", "operator"))
    tab.go("service?name=db")
    tab.press("Stop")
    expect(tab.button("Run")).to_be_visible()
    cluster("access", "revoke", "rex")
    expect(tab.main).to_contain_text("Your session has ended")
    expect(tab.main).to_contain_text("Run drover ui for a link")
    expect(tab.dialog).to_be_hidden()


def test_a_session_ends_when_its_token_expires(cluster, new_tab):
    tab = new_tab()
    tab.page.goto(f"https://{cluster.server}/")
    tab.submit_token(cluster.token("eve", "viewer", "--valid-for", "4s"))
    expect(tab.main).to_contain_text("Your session has ended")


def test_the_files_of_five_reloads_pass_the_rate_limit(cluster, new_tab):
    tab = new_tab()
    tab.page.goto(f"https://{cluster.server}/")
    fetch_all = """() => Promise.all(
        Array.from({length: 200}, () => fetch("/ui/api.js").then((answer) => answer.status)))"""
    assert set(tab.page.evaluate(fetch_all)) == {200}


def test_a_tab_outlives_a_restart_of_the_daemon_and_keeps_its_draft(cluster, new_tab):
    tab = new_tab()
    tab.sign_in(cluster("ui")["local"])
    origin = tab.page.url.split("#")[0]
    tab.go("spec?name=service/db")
    tab.press("Edit")
    tab.edit("9999", "1234")
    cluster.power_off()
    try:
        tab.press("Preview")
        expect(tab.preview).to_contain_text(re.compile(r"The daemon at \S+ does not answer"))
        expect(tab.banner).to_contain_text("Stale")
        expect(tab.actions).to_have_count(0)
    finally:
        cluster.power_on()
    expect(tab.main).to_contain_text("Your session has ended")
    expect(tab.main).to_contain_text("Run drover ui for a link")
    expect(tab.dialog).to_be_hidden()

    link = cluster("ui")["local"]
    assert link.startswith(origin)
    tab.sign_in(link)
    expect(tab.editor).to_have_value(re.compile("1234"))
    tab.press("Preview")
    tab.run()
    assert "1234" in cluster.yaml_of("db")
