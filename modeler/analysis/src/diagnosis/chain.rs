//! Follows each wait up through the services that wait for it, so that it is counted once.

use foldhash::HashMap;
use narrows_data::services::is_address;
use narrows_telemetry::cause::Cause;

use super::finding::{Caller, Finding};
use crate::services::{Call, Name, Service, ServiceMap};

/// A caller is named if the wait accounts for this share of its time.
const NOTABLE: f64 = 0.1;

/// A caller's own finding is dropped if those further down account for this share of it.
const EXPLAINED: f64 = 0.5;

/// What a wait on a call can be recorded as.
const WAITS_ON_CALLS: [Cause; 2] = [Cause::Upstream, Cause::Unknown];

/// For each service, those that call it, with the share of their time that they wait on it.
type Callers<'a> = HashMap<Name, Vec<(&'a Service, f64)>>;

/// A service that waits for a finding, and the index of the one through which it does.
struct Reached<'a> {
    service: &'a Service,
    share: f64,
    through: Option<usize>,
}

/// Gives each finding its callers, drops those that only repeat another, and puts the rest in order.
pub fn follow(map: &ServiceMap, findings: Vec<Finding>) -> Vec<Finding> {
    let mut callers = Callers::default();
    for service in &map.services {
        for (call, share) in map.waits_of(service) {
            callers
                .entry(call.callee())
                .or_default()
                .push((service, share));
        }
    }
    let mut kept: Vec<_> = findings
        .into_iter()
        .map(|finding| (reach(&callers, &finding), finding))
        .collect();
    kept.sort_by(|one, other| other.1.seconds.total_cmp(&one.1.seconds));
    // Of a server that was not recorded, all that is known is that its caller waits for it.
    let waiting = kept
        .iter()
        .filter(|(_, finding)| finding.is_of(&[Cause::Upstream]));
    let waiting: Vec<Name> = waiting.map(|(_, finding)| finding.name.clone()).collect();
    kept.retain(|(reached, finding)| {
        let is_unseen = finding.is_of(&[Cause::Unknown]) && is_address(&finding.name.service);
        !(is_unseen
            && reached
                .iter()
                .any(|caller| caller.through.is_none() && waiting.contains(&caller.service.name)))
    });
    let explained = |kept: &[(Vec<Reached<'_>>, Finding)], name: &Name| -> f64 {
        let reached = kept.iter().flat_map(|(reached, _)| reached);
        reached
            .filter(|reached| reached.service.name == *name)
            .map(|reached| reached.share)
            .sum()
    };
    // A wait on calls ends at the service that holds most of them, if something stands out there that it waits for.
    let ends_further_down = |kept: &[(Vec<Reached<'_>>, Finding)], finding: &Finding| {
        let callee = map.calls_from(&finding.name).next().map(Call::callee);
        let mut paths = kept.iter().flat_map(|(reached, end)| {
            let own = reached
                .iter()
                .filter(|own| own.service.name == finding.name);
            own.map(|own| {
                own.through
                    .map_or(&end.name, |next| &reached[next].service.name)
            })
        });
        finding.is_of(&[Cause::Upstream]) && paths.any(|next| Some(next) == callee.as_ref())
    };
    // One at a time, so that of two services that call each other, one stays.
    while let Some(repeat) = kept.iter().position(|(_, finding)| {
        ends_further_down(&kept, finding)
            || finding.is_of(&WAITS_ON_CALLS)
                && explained(&kept, &finding.name) >= EXPLAINED * finding.share
    }) {
        kept.remove(repeat);
    }
    // Requests queue for workers that are waiting further down.
    let follows_another = |finding: &Finding| {
        let working = |service: &Service| {
            1.0 - Cause::QUEUES
                .map(|cause| service.totals.share_of(cause))
                .iter()
                .sum::<f64>()
        };
        let is_symptom = finding.is_of(&Cause::QUEUES)
            && map.service(&finding.name).is_some_and(|service| {
                explained(&kept, &finding.name) > EXPLAINED * working(service)
            });
        is_symptom || finding.is_of(&[Cause::Upstream])
    };
    let with_callers = |(reached, finding): &(Vec<Reached<'_>>, Finding)| Finding {
        callers: path(reached),
        ..finding.clone()
    };
    let mut findings: Vec<Finding> = kept.iter().map(with_callers).collect();
    findings.sort_by_cached_key(follows_another);
    findings
}

/// The nearest come first.
fn reach<'a>(callers: &Callers<'a>, finding: &Finding) -> Vec<Reached<'a>> {
    let mut reached: Vec<Reached<'a>> = Vec::new();
    let (mut callee, mut next) = (Some((&finding.name, finding.share, None)), 0);
    while let Some((name, callee_share, through)) = callee {
        for &(service, share) in callers.get(name).into_iter().flatten() {
            let own_share = finding
                .share_by_caller
                .get(&service.name.service)
                .filter(|_| through.is_none());
            let callee_share = own_share.copied().unwrap_or(callee_share);
            let is_new = service.name != finding.name
                && reached
                    .iter()
                    .all(|known| known.service.name != service.name);
            if is_new && share * callee_share >= NOTABLE {
                reached.push(Reached {
                    service,
                    share: share * callee_share,
                    through,
                });
            }
        }
        callee = reached
            .get(next)
            .map(|known| (&known.service.name, known.share, Some(next)));
        next += 1;
    }
    reached
}

/// From the outermost caller that waits longest.
fn path(reached: &[Reached<'_>]) -> Vec<Caller> {
    let is_outermost = |&index: &usize| reached.iter().all(|other| other.through != Some(index));
    let seconds = |index: usize| reached[index].share * reached[index].service.seconds();
    let outermost = (0..reached.len())
        .filter(is_outermost)
        .max_by(|&one, &other| seconds(one).total_cmp(&seconds(other)));
    let caller = |index: usize| Caller {
        name: reached[index].service.name.clone(),
        share: reached[index].share,
    };
    std::iter::successors(outermost, |&index| reached[index].through)
        .map(caller)
        .collect()
}
