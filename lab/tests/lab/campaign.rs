//! Random faults, for as long as CI can spare.

use std::time::Duration;

use drover_lab::campaign;

lab_test!(a_short_campaign, campaign::HOSTS, |lab| {
    let tally = campaign::run(lab, 1, Duration::from_secs(45));
    println!("{tally}");
    assert_eq!(tally.violation, None);
    assert!(tally.takeovers > 0 && !tally.changes.is_empty(), "too little happened to judge");
});
