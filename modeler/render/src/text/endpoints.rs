//! Which endpoint is failing, in words.

use narrows_analysis::services::{Endpoint, Service, ServiceMap};
use narrows_data::format::percent;

/// As "20% of the RPCs to shop:8000 for GET /cart were answered with errors, mostly 503". The most come first.
pub fn errors(map: &ServiceMap) -> Vec<String> {
    let has_errors = |endpoint: &&Endpoint| {
        endpoint.is_failing() && endpoint.own.totals.error_count() > endpoint.own.totals.failed
    };
    let mut erring = Vec::from_iter(map.endpoints.iter().filter(has_errors));
    erring.sort_by(|one, other| {
        other
            .own
            .totals
            .error_count()
            .total_cmp(&one.own.totals.error_count())
    });
    let say = |Endpoint { endpoint, own }: &Endpoint| {
        let (share, status) = (
            percent(own.totals.error_share()),
            own.totals.commonest_error()?,
        );
        let error = if own.totals.errors.len() > 1 {
            "errors, mostly "
        } else {
            ""
        };
        Some(format!(
            "{share} of the RPCs to {} for {endpoint} were answered with {error}{status}",
            own.name
        ))
    };
    erring.into_iter().filter_map(say).collect()
}

/// Ends a sentence on a service's failures, if one of its several endpoints has most of them.
pub fn most_failed(map: &ServiceMap, service: &Service) -> String {
    let own = || map.endpoints_of(&service.name);
    let worst = own().find(|endpoint| {
        2.0 * endpoint.own.totals.failed > service.totals.failed && own().count() > 1
    });
    worst
        .map(|worst| format!(", mostly for {}", worst.endpoint))
        .unwrap_or_default()
}
