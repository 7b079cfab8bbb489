"""Signing in through a real OpenID Connect provider, in the dashboard and on the command line."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from clusters import PROGRAM, control_hosts, free_port, service
from playwright.sync_api import expect

GROUPS = {"olga": ["ops", "staff"], "sam": ["staff", "shop"], "nina": ["sales"]}
ROLES = {
    "ops": {"cluster": "operator"},
    "staff": {"cluster": "viewer"},
    "shop": {"namespaces": {"shop": "admin"}},
}
# These characters must survive the encoding that HTTP Basic takes here.
SECRET = "a b:c=d&e+f%g"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with control_hosts(tmp_path_factory.mktemp("host"), 1) as [host]:
        secret = {"kind": "Secret", "name": "sso", "data": {"right": SECRET, "wrong": "other"}}
        host.apply(service("db"), secret)
        yield host


@pytest.fixture(scope="module")
def login_port():
    return free_port()


@pytest.fixture(scope="module")
def issuer(cluster, login_port):
    uris = {"redirect_uris": [f"https://{cluster.server}/", f"http://127.0.0.1:{login_port}/"]}
    clients = [
        {"client_id": "public", "token_endpoint_auth_method": "none", **uris},
        {"client_id": "confidential", "client_secret": SECRET, **uris},
    ]
    settings = json.dumps({"clients": clients, "groups": GROUPS})
    command = ["node", Path(__file__).with_name("provider.mjs"), settings]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as node:
        yield next(line.split()[1] for line in node.stdout if line.startswith("issuer "))


@pytest.fixture(autouse=True)
def configure(cluster, issuer):
    """Each test begins with the public client and all the roles, and may change that."""

    def store(**changes):
        usual = {"client_id": "public", "scopes": ["profile", "groups"], "groups": ROLES}
        cluster.apply({"kind": "Cluster", "oidc": {"issuer": issuer, **usual, **changes}})

    store()
    return store


@pytest.fixture
def tab(cluster, new_tab):
    opened = new_tab()
    opened.page.goto(f"https://{cluster.server}/#/service?name=db")
    return opened


class Laptop:
    """The command line of someone who has no shell on a host."""

    def __init__(self, home):
        self.environment = {"PATH": os.environ["PATH"], "HOME": home, "XDG_CONFIG_HOME": home}

    def start(self, *words):
        pipes = {name: subprocess.PIPE for name in ("stdin", "stdout", "stderr")}
        return subprocess.Popen([PROGRAM, *words], env=self.environment, text=True, **pipes)

    def run(self, *words):
        return outcome(self.start("--context", "prod", *words))


def outcome(command):
    try:
        output = "".join(command.communicate(timeout=30))
    finally:
        command.kill()
    return command.returncode, output


@pytest.fixture
def laptop(tmp_path):
    return Laptop(tmp_path)


@pytest.fixture
def login(cluster, laptop, login_port, new_tab):
    """Runs `drover login` as a person, and gives its exit code and output."""

    def as_person(name):
        pin = cluster("access", "pin")["pin"]
        place = ["--servers", cluster.server, "--pin", pin, "--port", str(login_port)]
        command = laptop.start("login", "prod", *place)
        try:
            tab = new_tab()
            tab.page.goto(next(line.strip() for line in command.stderr if "http://" in line))
            answer_provider(tab, name)
            expect(tab.page.locator("body")).to_contain_text("go back to the terminal")
            return outcome(command)
        finally:
            command.kill()

    return as_person


def answer_provider(tab, name):
    tab.page.locator("[name=login]").fill(name)
    tab.page.locator("[name=password]").fill("any")
    tab.press("Sign-in", "Continue")


def sign_on(tab, name):
    tab.press("Use single sign-on")
    answer_provider(tab, name)


def test_groups_give_the_highest_role_and_jobs_carry_the_name(cluster, tab):
    sign_on(tab, "olga")
    expect(tab.page.locator("#account")).to_contain_text("olga, operator")
    expect(tab.page).to_have_url(f"https://{cluster.server}/#/service?name=db")
    tab.press("Restart")
    tab.run()
    expect(tab.main).to_contain_text("Asked by sso:olga")
    token = tab.page.evaluate("sessionStorage.token")
    tab.press("Sign out")
    expect(tab.button("Use single sign-on")).to_be_visible()
    assert tab.call("status", token=token)[0] == 401


def test_a_confidential_client_signs_in_with_roles_from_two_groups(tab, configure):
    configure(client_id="confidential", client_secret={"secret": "sso/right"})
    sign_on(tab, "sam")
    expect(tab.page.locator("#account")).to_contain_text("sam, viewer, admin of shop")
    expect(tab.card("Instances")).to_be_visible()
    expect(tab.actions).to_have_count(0)


def test_a_wrong_client_secret_signs_nobody_in(tab, configure):
    configure(client_id="confidential", client_secret={"secret": "sso/wrong"})
    sign_on(tab, "olga")
    expect(tab.main).to_contain_text("invalid_client")
    assert tab.page.evaluate("sessionStorage.token") is None


def test_a_person_in_no_mapped_group_is_refused(tab):
    sign_on(tab, "nina")
    expect(tab.main).to_contain_text("nina is in no group that has a role")
    assert tab.page.evaluate("sessionStorage.token") is None


def test_a_refusal_at_the_provider_is_shown(tab):
    tab.press("Use single sign-on")
    tab.page.get_by_role("link", name="Cancel").click()
    expect(tab.main).to_contain_text("The provider refused: End-User aborted interaction")


def test_an_answer_with_another_state_is_not_redeemed(cluster, tab):
    tab.press("Use single sign-on")
    expect(tab.button("Sign-in")).to_be_visible()
    tab.page.goto(f"https://{cluster.server}/?code=any&state=another")
    expect(tab.main).to_contain_text("That sign-in did not begin in this tab.")


def test_removing_a_groups_role_ends_its_sessions(tab, configure):
    sign_on(tab, "olga")
    expect(tab.button("Stop")).to_be_visible()
    configure(groups={"shop": ROLES["shop"]})
    expect(tab.main).to_contain_text("Your session has ended")
    expect(tab.button("Use single sign-on")).to_be_visible()


def test_the_command_line_signs_in_and_follows_the_groups_roles(laptop, login, configure):
    code, output = login("olga")
    assert code == 0, output
    code, output = laptop.run("restart", "db", "--yes")
    assert code == 0, output
    configure(groups={"staff": ROLES["staff"]})
    code, output = laptop.run("restart", "db", "--yes")
    assert code == 3 and "needs the role operator" in output, output
    configure(groups={"shop": ROLES["shop"]})
    code, output = laptop.run("status")
    assert code == 3 and "drover login" in output, output


def test_the_command_line_signs_in_through_a_confidential_client(laptop, login, configure):
    configure(client_id="confidential", client_secret={"secret": "sso/right"})
    code, output = login("sam")
    assert code == 0, output
    holder = json.loads(laptop.run("--json", "access", "whoami")[1])
    assert (holder["name"], holder["rights"]["namespaces"]) == ("sam", {"shop": "admin"})


def test_the_command_line_refuses_a_person_in_no_mapped_group(login, tmp_path):
    code, output = login("nina")
    assert code == 3 and "nina is in no group that has a role" in output, output
    assert list(tmp_path.rglob("contexts.json")) == []
