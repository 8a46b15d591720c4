//! Where pairs sit in a network (Encore, 5.2): how much of the traffic its hottest hosts have, and how much stays in a rack.

use std::collections::{BTreeMap, HashSet};

use rand::{Rng, seq::SliceRandom};
use serde::{Deserialize, Serialize};

use crate::{Error, Random, Result, quantiles::Quantiles};

const STEPS: usize = 100;

/// A pair's two hosts, by any numbering.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ends {
    pub source: usize,
    pub sink: usize,
    /// `None` if racks are not known.
    pub in_one_rack: Option<bool>,
}

/// Hosts are numbered from 0, rack by rack.
#[derive(Clone, Copy, Debug)]
pub struct Topology {
    pub racks: usize,
    pub hosts_per_rack: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Placement {
    /// For sources and for sinks, the share of all bytes that the hottest 0%, 1% and so on have.
    concentration: [Quantiles; 2],
    /// The share of pairs that are within one rack.
    locality: Option<f64>,
}

impl Placement {
    /// From each pair's ends and bytes.
    pub fn fit(pairs: &[(Ends, f64)]) -> Self {
        let concentration = |host: fn(&Ends) -> usize| {
            let mut hosts = BTreeMap::<usize, f64>::new();
            pairs
                .iter()
                .for_each(|(ends, bytes)| *hosts.entry(host(ends)).or_default() += bytes);
            let (loads, mut sum) = (Quantiles::exact(hosts.into_values().collect()).0, 0.0);
            let total: f64 = loads.iter().sum();
            let running = loads.iter().rev().map(|load| {
                sum += load;
                sum / total
            });
            Quantiles::summarise([0.0].into_iter().chain(running).collect(), STEPS)
        };
        let known: Vec<bool> = pairs
            .iter()
            .filter_map(|(ends, _)| ends.in_one_rack)
            .collect();
        Self {
            concentration: [
                concentration(|ends| ends.source),
                concentration(|ends| ends.sink),
            ],
            locality: (!known.is_empty()).then(|| {
                known.iter().filter(|&&is_local| is_local).count() as f64 / known.len() as f64
            }),
        }
    }

    /// Gives each pair, by its bytes, hosts that no other pair has both of. The
    /// heaviest pairs go first, each to the hosts that are furthest short of their share.
    pub fn place(
        &self,
        bytes: &[f64],
        topology: Topology,
        rng: &mut Random,
    ) -> Result<Vec<(usize, usize)>> {
        let (hosts, total) = (
            topology.racks * topology.hosts_per_rack,
            bytes.iter().sum::<f64>(),
        );
        let [mut sending, mut receiving] = self.concentration.each_ref().map(|curve| {
            let share = |host: usize| {
                curve.at((host + 1) as f64 / hosts as f64) - curve.at(host as f64 / hosts as f64)
            };
            let mut due: Vec<f64> = (0..hosts).map(|host| total * share(host)).collect();
            due.shuffle(rng);
            due
        });
        let mut order: Vec<usize> = (0..bytes.len()).collect();
        order.sort_by(|&one, &other| bytes[other].total_cmp(&bytes[one]));
        let (mut placed, mut taken, mut fan_out) =
            (vec![(0, 0); bytes.len()], HashSet::new(), vec![0; hosts]);
        let no_room = || Error::TooFewHosts {
            pairs: bytes.len(),
            hosts,
        };
        for pair in order {
            let source =
                neediest(&sending, |host| fan_out[host] + 1 < hosts).ok_or_else(no_room)?;
            let is_local = self.locality.map(|share| rng.r#gen::<f64>() < share);
            let is_free = |host: usize| host != source && !taken.contains(&(source, host));
            let rack = |host: usize| host / topology.hosts_per_rack;
            let suits = |host: usize| {
                is_free(host)
                    && is_local.is_none_or(|is_local| is_local == (rack(host) == rack(source)))
            };
            let sink = neediest(&receiving, suits)
                .or_else(|| neediest(&receiving, is_free))
                .ok_or_else(no_room)?;
            sending[source] -= bytes[pair];
            receiving[sink] -= bytes[pair];
            fan_out[source] += 1;
            taken.insert((source, sink));
            placed[pair] = (source, sink);
        }
        Ok(placed)
    }
}

fn neediest(due: &[f64], is_allowed: impl Fn(usize) -> bool) -> Option<usize> {
    (0..due.len())
        .filter(|&host| is_allowed(host))
        .max_by(|&one, &other| due[one].total_cmp(&due[other]))
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn hot_hosts_and_rack_locality_carry_over_to_a_larger_network() {
        // Of 20 sources, 2 send half of the bytes. Three pairs in ten stay in their rack.
        let pair = |index: usize| {
            let source = if index.is_multiple_of(2) {
                index / 2 % 2
            } else {
                2 + index / 2 % 18
            };
            (
                Ends {
                    source,
                    sink: index % 40,
                    in_one_rack: Some(index % 10 < 3),
                },
                1.0,
            )
        };
        let placement = Placement::fit(&(0..360).map(pair).collect::<Vec<_>>());
        let topology = Topology {
            racks: 10,
            hosts_per_rack: 20,
        };
        let placed = placement
            .place(&[1.0; 1_000], topology, &mut Random::seed_from_u64(1))
            .unwrap();

        assert_eq!(placed.iter().collect::<HashSet<_>>().len(), 1_000);
        let local = placed
            .iter()
            .filter(|(source, sink)| source / 20 == sink / 20)
            .count();
        assert!((255..345).contains(&local), "{local}");
        let mut sent = [0; 200];
        placed.iter().for_each(|&(source, _)| sent[source] += 1);
        sent.sort_unstable();
        assert!(
            (480..520).contains(&sent[180..].iter().sum::<i32>()),
            "{sent:?}"
        );
    }
}
