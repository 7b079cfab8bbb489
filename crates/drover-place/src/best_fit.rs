//! Best fit, largest first. It never backtracks, so it can miss a packing that exists.

use std::cmp::Reverse;

use crate::{Answer, Candidate, Demand, Host, Problem};

pub fn search(problem: &Problem) -> Answer {
    let mut hosts = problem.hosts.clone();
    let mut answer = vec![Vec::new(); problem.demands.len()];
    let mut order: Vec<_> = problem.demands.iter().enumerate().collect();
    order.sort_by_key(|(_, demand)| (demand.candidates.len(), Reverse(&demand.needs)));

    // What runs keeps its room before anything new takes any.
    for staying in [true, false] {
        for &(index, demand) in &order {
            let chosen: &mut Vec<usize> = &mut answer[index];
            let mut held = vec![0; hosts.len()];
            chosen.iter().for_each(|&host| held[host] += 1);
            while chosen.len() < demand.count {
                let open = |candidate: &&Candidate| {
                    let limit = if staying { candidate.present } else { usize::MAX };
                    held[candidate.host] < limit.min(candidate.limit)
                };
                let scored = demand.candidates.iter().filter(open).filter_map(|candidate| {
                    let host = &hosts[candidate.host];
                    let slack = slack(host, demand)?;
                    Some((
                        held[candidate.host],
                        candidate.rank,
                        slack,
                        host.tenants,
                        candidate.host,
                    ))
                });
                let Some((.., host)) = scored.min() else { break };
                hosts[host]
                    .free
                    .iter_mut()
                    .zip(&demand.needs)
                    .for_each(|(free, need)| *free -= need);
                hosts[host].tenants += 1;
                held[host] += 1;
                chosen.push(host);
            }
        }
    }
    answer
}

/// How many thousandths of an instance would still fit afterwards, summed over the capacities.
fn slack(host: &Host, demand: &Demand) -> Option<u128> {
    let wanted = host.free.iter().zip(&demand.needs).filter(|(_, need)| **need > 0);
    wanted
        .map(|(free, need)| Some(u128::from(free.checked_sub(*need)?) * 1000 / u128::from(*need)))
        .sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(free: &[u64], demands: &[(usize, u64, &[usize])]) -> Answer {
        let hosts = free.iter().map(|&free| Host { free: vec![free], tenants: 0 }).collect();
        let demand = |&(count, need, present): &(usize, u64, &[usize])| {
            let candidate = |host| Candidate {
                host,
                rank: 0,
                limit: 1,
                present: present.contains(&host).into(),
            };
            Demand {
                count,
                needs: vec![need],
                candidates: (0..free.len()).map(candidate).collect(),
            }
        };
        crate::solve(&Problem { hosts, demands: demands.iter().map(demand).collect() }).unwrap()
    }

    #[test]
    fn takes_the_tightest_host_for_the_largest_demand_first() {
        assert_eq!(place(&[8, 5, 3], &[(1, 3, &[]), (1, 5, &[]), (1, 8, &[])]), [[2], [1], [0]]);
    }

    #[test]
    fn spreads_what_needs_nothing() {
        assert_eq!(place(&[0, 0], &[(1, 0, &[]), (1, 0, &[])]), [[0], [1]]);
    }

    #[test]
    fn keeps_what_runs_even_if_the_newcomer_then_misses_out() {
        assert_eq!(place(&[4, 1], &[(1, 4, &[]), (1, 1, &[0])]), [vec![], vec![0]]);
    }

    #[test]
    fn places_what_fits_within_the_limit_per_host() {
        assert_eq!(place(&[9, 9], &[(3, 1, &[])]), [[0, 1]]);
    }
}
