//! Kernel fields that the probe can do without, and what is then missed.

use std::fmt;

use narrows_agent_ebpf::layout::{Field, Layout, Location};

/// Fields that are of use only together.
#[derive(Clone, Copy, Debug)]
pub struct Feature {
    fields: &'static [Field],
    config: &'static str,
    cost_of_absence: &'static str,
}

const FEATURES: [Feature; 2] = [
    Feature {
        fields: &[
            Field::TaskGroup,
            Field::GroupParent,
            Field::GroupQuota,
            Field::GroupPeriod,
            Field::GroupThrottled,
        ],
        config: "CONFIG_CFS_BANDWIDTH",
        cost_of_absence: "a wait at a CPU limit reads as `run-queue`",
    },
    Feature {
        fields: &[Field::TaskInMemoryStall],
        config: "CONFIG_PSI",
        cost_of_absence: "a wait for memory outside reclaim and page faults may read as `disk`",
    },
];

impl fmt::Display for Feature {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "this kernel has no {}, or has changed its fields: {}",
            self.config, self.cost_of_absence
        )
    }
}

/// Those that lack a field. None of these is first in its structure, so offset zero means that.
pub fn missing(layout: &Layout) -> impl Iterator<Item = Feature> {
    let is_absent = |field: &Field| layout[*field as usize].offset == 0;
    FEATURES
        .into_iter()
        .filter(move |feature| feature.fields.iter().any(is_absent))
}

/// The probe tests one of a feature's fields before it reads the others, so it gets all or none.
pub fn without_partial_features(found: &Layout) -> Layout {
    let mut layout = *found;
    for field in missing(found).flat_map(|feature| feature.fields) {
        layout[*field as usize] = Location::default();
    }
    layout
}

#[cfg(test)]
mod tests {
    use narrows_agent_ebpf::layout::FIELD_COUNT;

    use super::*;

    #[test]
    fn a_cpu_limit_whose_throttled_time_has_moved_is_reported_and_not_read() {
        let present = Location {
            offset: 8,
            ..Location::default()
        };
        let mut found = [present; FIELD_COUNT];
        assert_eq!(missing(&found).count(), 0);
        found[Field::GroupThrottled as usize] = Location::default();

        let layout = without_partial_features(&found);
        assert_eq!(layout[Field::GroupQuota as usize].offset, 0);
        assert_eq!(layout[Field::TaskInMemoryStall as usize], present);
        let configs = Vec::from_iter(missing(&layout).map(|feature| feature.config));
        assert_eq!(configs, ["CONFIG_CFS_BANDWIDTH"]);
    }
}
