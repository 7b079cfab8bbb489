//! On tiny made-up models, the search finds what trying every assignment finds.

use std::collections::BTreeSet;

use drover_place::{Limit, optimise};

use oorandom::Rand32;

use crate::model::Model;
use crate::rules::{Contest, problem};

/// Two resources, four machines in two neighbourhoods and three locations, and six processes. The
/// first service needs two locations, and the second depends on it.
fn tiny(transient: u32, least_locations: u32, dependencies: &str) -> String {
    format!(
        "2  {transient} 10  0 10
         4  0 0  20 20   6  6  0 1 2 2
            0 1  14 20   9  9  1 0 2 2
            1 2  12 16  11 12  2 2 0 1
            1 2  14 16  12 12  2 2 1 0
         4  {least_locations} 0  1 {dependencies}  1 0  0 0
         6  0 5 3 1  0 6 2 1  1 4 7 2  2 7 4 1  2 8 2 3  3 3 5 1
         1  0 1 2 1
         1 3 2"
    )
}

const INITIAL: [u32; 6] = [0, 1, 0, 0, 1, 0];

/// The contest's cost, straight from its definition, or `None` if a rule is broken.
fn cost(model: &Model, machines: &[u32]) -> Option<i64> {
    let all = || model.processes.iter().zip(INITIAL).zip(machines.iter().copied());
    let mut cost = 0;
    for (index, machine) in (0..).zip(&model.machines) {
        let mut free = Vec::new();
        for (at, resource) in model.resources.iter().enumerate() {
            let used = |counts_home: bool| -> i64 {
                let here = all()
                    .filter(|((_, home), host)| *host == index || counts_home && *home == index);
                here.map(|((process, _), _)| i64::from(process.needs[at])).sum()
            };
            if used(resource.is_transient) > machine.capacity[at].into() {
                return None;
            }
            cost += i64::from(resource.load_weight)
                * (used(false) - i64::from(machine.safety[at])).max(0);
            free.push(i64::from(machine.capacity[at]) - used(false));
        }
        for balance in &model.balances {
            cost += i64::from(balance.weight)
                * (i64::from(balance.target) * free[balance.first] - free[balance.second]).max(0);
        }
    }
    let own = |service: usize| all().filter(move |((process, _), _)| process.service == service);
    let distinct = |service, key: &dyn Fn(usize) -> u32| -> BTreeSet<u32> {
        own(service).map(|(_, host)| key(host as usize)).collect()
    };
    let near = |service| distinct(service, &|it| model.machines[it].neighbourhood);
    let mut most_moved = 0;
    for (index, service) in model.services.iter().enumerate() {
        if distinct(index, &|it| it as u32).len() < own(index).count()
            || distinct(index, &|it| model.machines[it].location).len()
                < service.least_locations as usize
            || service.dependencies.iter().any(|needed| !near(index).is_subset(&near(*needed)))
        {
            return None;
        }
        most_moved = most_moved.max(own(index).filter(|((_, home), host)| home != host).count());
    }
    for ((process, home), host) in all().filter(|((_, home), host)| home != host) {
        let way = model.machines[home as usize].move_costs[host as usize];
        cost += i64::from(
            process.move_cost * model.process_move_weight + way * model.machine_move_weight,
        );
    }
    Some(cost + most_moved as i64 * i64::from(model.service_move_weight))
}

#[test]
fn the_search_finds_the_cheapest_valid_assignment() {
    let mut improved = 0;
    for seed in 0..12 {
        let text = tiny(seed % 2, 1 + seed / 2 % 2, ["0", "1 0", "1 2"][seed as usize / 4]);
        let mut model = Model::parse(&text).unwrap();
        let mut random = Rand32::new(seed.into());
        for safety in model.machines.iter_mut().flat_map(|machine| &mut machine.safety) {
            *safety = random.rand_range(0..12);
        }
        let assignments =
            (0..4096).map(|digits| [0, 2, 4, 6, 8, 10].map(|shift| digits >> shift & 3));
        let least = assignments.filter_map(|machines| cost(&model, &machines)).min();
        let contest = Contest::new(&model, &INITIAL).unwrap();
        let search = |threads| {
            let limit = Limit { work: 300_000, stop: None, threads };
            optimise(&problem(&model, &INITIAL), &contest, contest.tuning(3), limit).unwrap()
        };
        let answer = search(1);
        assert_eq!(cost(&model, &answer.concat()), least, "seed {seed}");
        assert_eq!(search(2), answer);
        improved += usize::from(least < cost(&model, &INITIAL));
    }
    assert!(improved > 8, "{improved}");
}

#[test]
fn bad_input_is_explained() {
    let text = tiny(0, 2, "0");
    let fault = |text: &str| Model::parse(text).err().unwrap();
    assert_eq!(fault(&text[..40]), "machines, entry 0: the file ends too early");
    assert_eq!(
        fault(&tiny(0, 2, "1 4")),
        "services, entry 1: dependencies, entry 0: 4 is not below 4"
    );
    assert_eq!(fault("-1"), "number of resources: `-1` is not a number from 0 to 4294967295");
    assert_eq!(fault(&format!("{text} 7")), "`7` is left over at the end");
    let model = Model::parse(&text).unwrap();
    assert_eq!(model.parse_assignment("0 1 4").unwrap_err(), "process 2: 4 is not below 4");
    let cramped = Contest::new(&model, &[2, 3, 0, 0, 1, 0]).err().unwrap();
    assert_eq!(cramped, "service 0 is in too few locations");
}
