//! The options of the whole cluster.

use serde_json::json;

use super::Cib;
use super::xml::tag;
use crate::{Rank, is_true, plain_name};

/// The options that are acted on, that only describe the cluster, or that tune what Drover lacks.
const KNOWN: &str = "cluster-name symmetric-cluster placement-strategy stonith-enabled stonith-action \
    stonith-timeout maintenance-mode no-quorum-policy stop-all-resources default-resource-stickiness \
    default-action-timeout dc-version cluster-infrastructure last-lrm-refresh have-watchdog expected-quorum-votes \
    pe-input-series-max pe-error-series-max pe-warn-series-max cluster-recheck-interval dc-deadtime \
    stonith-watchdog-timeout fencing-watchdog-timeout is-managed-default start-failure-is-fatal";

impl Cib<'_> {
    pub(super) fn read_options(&mut self) {
        for other in self.xml.entries("alerts").chain(self.xml.entries("acls")) {
            self.note(other, format!("<{}> is left out; hooks and tokens do that", tag(other)));
        }
        let Some(section) = self.xml.section("crm_config") else { return };
        let options = self.settings(section, "cluster_property_set");
        self.note_others(&options, KNOWN, "option");
        if let Some((_, at)) = options.0.get("stonith-enabled").filter(|(on, _)| !is_true(on)) {
            let text =
                "Drover moves no service off a lost host without proof; give each host a `fence`";
            self.rank(Rank::Serious, *at, text);
        }
        if let Some((_, at)) = options.0.get("maintenance-mode").filter(|(on, _)| is_true(on)) {
            let text = "in maintenance mode nothing is managed, so nothing will start or fail over; \
                save the CIB before you turn that on";
            self.rank(Rank::Serious, *at, text);
        }
        if let Some((policy, at)) = options.0.get("no-quorum-policy")
            && !policy.eq_ignore_ascii_case("freeze")
        {
            let why = "without a quorum, Drover starts and stops nothing";
            self.note(*at, format!("`no-quorum-policy={policy}` is left out: {why}"));
        }
        let stays_off = options.get("stonith-action").is_some_and(|text| text.ends_with("off"));
        let name = options.get("cluster-name").map(plain_name);
        if name.is_some() || stays_off {
            let after_fence = stays_off.then_some("stay_off");
            self.draft
                .add_once(json!({"kind": "Cluster", "name": name, "after_fence": after_fence}));
        }
        self.options = options;
    }

    pub(super) fn uses_utilization(&self) -> bool {
        self.options
            .get("placement-strategy")
            .is_some_and(|text| !text.eq_ignore_ascii_case("default"))
    }

    pub(super) fn has_fencing(&self) -> bool {
        self.options.is("stonith-enabled", true) && !self.devices.is_empty()
    }

    /// The policy that is in force, if the file is from a part of the cluster without a quorum.
    pub(super) fn no_quorum_policy(&self) -> Option<String> {
        let lacks_quorum = self.xml.header("have-quorum").is_some_and(|text| !is_true(text));
        let policy = self.options.get("no-quorum-policy").unwrap_or("stop").to_lowercase();
        (lacks_quorum && self.has_status() && policy != "ignore").then_some(policy)
    }
}
