//! A Job, as far as an eviction can fail it.

use super::Meta;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Job {
    pub meta: Meta,
    /// How many more of its pods may fail before it does. An evicted pod counts as failed.
    pub retries: u32,
    /// Its `podFailurePolicy` does not count evictions.
    pub ignores_disruption: bool,
}
