"""Three control hosts with etcd: a change of leader, and then the loss of the quorum."""

from clusters import control_hosts, service
from playwright.sync_api import expect


def test_a_tab_follows_a_change_of_leader_and_then_a_lost_quorum(tmp_path, new_tab):
    with control_hosts(tmp_path, 3) as hosts:
        name = hosts[0]("status")["cluster"]["leader"]
        [leader] = [host for host in hosts if host.name == name]
        survivor, third = [host for host in hosts if host is not leader]
        leader.apply(service("db", placement={"hosts": [survivor.name]}))
        at_leader = new_tab()
        at_leader.sign_in(leader("ui")["network"])
        tab = new_tab()
        tab.sign_in(survivor("ui")["network"])
        expect(tab.main).to_contain_text(f"3 hosts, led by {leader.name}")
        tab.page.evaluate("window.loaded = 'once'")

        leader.power_off()
        expect(at_leader.banner).to_contain_text("the daemon has not answered")
        others = [survivor.server, third.server]
        expect(at_leader.banner.get_by_role("link")).to_have_text(others)
        expect(tab.verdicts.first).to_have_text("Yes: 1 host down")
        expect(tab.banner).to_be_empty()
        assert survivor("status")["cluster"]["leader"] in (survivor.name, third.name)
        tab.go(f"host?name={leader.name}")
        tab.press("Confirm off")
        tab.page.get_by_label("to go on").fill(leader.name)
        tab.press("Preview")
        tab.run()
        tab.go("service?name=db")
        tab.press("Restart")
        tab.run()

        tab.go("service?name=db")
        expect(tab.button("Stop")).to_be_visible()
        third.power_off()
        expect(tab.banner).to_contain_text("this host reaches no leader")
        expect(tab.actions).to_have_count(0)
        tab.go("")
        expect(tab.verdicts.last).to_have_text("No: nothing moves without a quorum")

        third.power_on()
        expect(tab.banner).to_be_empty()
        expect(tab.verdicts.first).to_have_text("Yes: 1 host down")
        assert tab.page.evaluate("window.loaded") == "once"
