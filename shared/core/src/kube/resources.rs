//! What pods request and nodes offer.

use std::{iter::Sum, ops::Add};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Resources {
    pub cpu_millis: u64,
    pub memory_bytes: u64,
    /// `nvidia.com/gpu`.
    pub gpus: u64,
    /// A node's pod limit. Zero in requests: see `Pod::footprint`.
    pub pods: u64,
}

impl Resources {
    pub fn fits_in(self, room: Self) -> bool {
        self.most(room) == room
    }

    #[must_use]
    pub fn saturating_sub(self, other: Self) -> Self {
        self.zip(other, u64::saturating_sub)
    }

    #[must_use]
    pub fn times(self, count: u64) -> Self {
        let count = Self { cpu_millis: count, memory_bytes: count, gpus: count, pods: count };
        self.zip(count, u64::saturating_mul)
    }

    /// The larger of each resource.
    #[must_use]
    pub fn most(self, other: Self) -> Self {
        self.zip(other, u64::max)
    }

    fn zip(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            cpu_millis: combine(self.cpu_millis, other.cpu_millis),
            memory_bytes: combine(self.memory_bytes, other.memory_bytes),
            gpus: combine(self.gpus, other.gpus),
            pods: combine(self.pods, other.pods),
        }
    }
}

impl Add for Resources {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }
}

impl Sum for Resources {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Add::add)
    }
}

/// A quantity such as `250m`, `1.5Gi` or `1e3`, in thousandths.
pub fn quantity_millis(text: &str) -> Option<u64> {
    const SUFFIXES: [(&str, f64); 15] = [
        ("Ki", (1u64 << 10) as f64),
        ("Mi", (1u64 << 20) as f64),
        ("Gi", (1u64 << 30) as f64),
        ("Ti", (1u64 << 40) as f64),
        ("Pi", (1u64 << 50) as f64),
        ("Ei", (1u64 << 60) as f64),
        ("n", 1e-9),
        ("u", 1e-6),
        ("m", 1e-3),
        ("k", 1e3),
        ("M", 1e6),
        ("G", 1e9),
        ("T", 1e12),
        ("P", 1e15),
        ("E", 1e18),
    ];
    let suffixed = SUFFIXES.iter().find_map(|(end, scale)| Some((text.strip_suffix(end)?, *scale)));
    let (number, scale) = suffixed.unwrap_or((text, 1.0));
    let number = number.parse::<f64>().ok().filter(|n| n.is_finite() && *n >= 0.0)?;
    Some((number * scale * 1e3).round() as u64)
}
