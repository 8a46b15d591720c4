//! What a capture held, what had to be left out, and why.

use std::collections::BTreeMap;

/// Why a packet was left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Skip {
    NotTcp,
    Encrypted,
    Fragment,
    CutOff,
    Malformed,
    UnknownLink(i32),
}

impl Skip {
    fn reason(self) -> String {
        match self {
            Self::NotTcp => "not TCP".to_owned(),
            Self::Encrypted => "encrypted by IPsec".to_owned(),
            Self::Fragment => "IP fragments".to_owned(),
            Self::CutOff => "cut off before their TCP header (capture with -s 256)".to_owned(),
            Self::Malformed => "malformed".to_owned(),
            Self::UnknownLink(link) => format!("of link type {link}, which is not read"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PacketCounts {
    pub packets: u64,
    pub tcp_packets: u64,
    pub duplicates: u64,
    pub skipped: BTreeMap<Skip, u64>,
    /// Of those, the fragments and the ones that are cut off or malformed.
    pub unreadable: u64,
    pub unknown_link_type: Option<i32>,
    /// Packets that lost TCP options to the snap length.
    pub cut_options: u64,
    /// The snap length that would keep any options behind the headers that those had.
    pub enough_snap_len: usize,
    pub connections_over_limit: u64,
    /// Reading stopped early, at this offset.
    pub cut_off_at: Option<usize>,
}

impl PacketCounts {
    pub(super) fn skip(&mut self, skip: Skip) {
        *self.skipped.entry(skip).or_default() += 1;
        match skip {
            Skip::Fragment | Skip::CutOff | Skip::Malformed => self.unreadable += 1,
            Skip::UnknownLink(link) => self.unknown_link_type = Some(link),
            Skip::NotTcp | Skip::Encrypted => {}
        }
    }

    /// The warning for a file that stopped making sense.
    pub fn cut_off(offset: usize) -> String {
        format!("it is cut off or damaged at byte {offset}; all before that was read")
    }

    pub fn warnings(&self) -> Vec<String> {
        let reasons = self.skipped.iter();
        let reasons: Vec<String> = reasons
            .map(|(skip, count)| format!("{count} {}", skip.reason()))
            .collect();
        let skipped: u64 = self.skipped.values().sum();
        let counted = |count: u64, what: String| (count > 0).then(|| format!("{count} {what}"));
        let warnings = [
            self.cut_off_at.map(Self::cut_off),
            counted(
                skipped,
                format!(
                    "of {} packets were skipped: {}",
                    self.packets,
                    reasons.join(", ")
                ),
            ),
            counted(
                self.cut_options,
                format!(
                    "packets lost TCP options to the snap length, so rows flagged options-cut lack windows or SACKs: \
                     capture with -s {}",
                    self.enough_snap_len.next_multiple_of(32)
                ),
            ),
            counted(
                self.connections_over_limit,
                "packets opened connections past the limit, and were skipped".to_owned(),
            ),
            (self.tcp_packets == 0).then(|| "it holds no TCP".to_owned()),
        ];
        warnings.into_iter().flatten().collect()
    }
}
