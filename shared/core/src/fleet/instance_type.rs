//! What the name of an EC2 instance type says, for a type of which the cluster has no node.

use crate::kube::Resources;

/// Such as `m7gd.2xlarge`: the series `m`, generation 7, the options `gd`, and a size.
pub struct InstanceType<'a> {
    series: &'a str,
    generation: u32,
    options: &'a str,
    size: &'a str,
}

impl<'a> InstanceType<'a> {
    pub fn named(name: &'a str) -> Option<Self> {
        let (family, size) = name.split_once('.')?;
        let (series, rest) = family.split_at(family.find(|it: char| it.is_ascii_digit())?);
        let options = rest.trim_start_matches(|it: char| it.is_ascii_digit());
        let generation = rest.strip_suffix(options)?.parse().ok()?;
        Some(Self { series, generation, options, size })
    }

    /// As Kubernetes names it.
    pub fn architecture(&self) -> &'static str {
        if self.series == "a" || self.options.starts_with('g') { "arm64" } else { "amd64" }
    }

    /// The instance's CPUs and memory, of which a node offers somewhat less. Known only for the
    /// series that keep one ratio of the two in every size.
    pub fn hardware(&self) -> Option<Resources> {
        let cpus: u64 = match self.size {
            "large" => 2,
            "xlarge" => 4,
            size => size.strip_suffix("xlarge")?.parse::<u8>().ok().map(|it| 4 * u64::from(it))?,
        };
        let gibibytes_each = match (self.series, self.generation) {
            ("c", 5..) if !self.options.contains('n') => 2,
            ("m", 5..) | ("t", 2..) => 4,
            ("r", 5..) => 8,
            _ => return None,
        };
        Some(Resources {
            cpu_millis: cpus * 1000,
            memory_bytes: (cpus * gibibytes_each) << 30,
            gpus: 0,
            pods: 0,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gives_the_architecture_and_in_the_common_series_the_size() {
        let read = |name| {
            let parsed = InstanceType::named(name)?;
            Some((
                parsed.architecture(),
                parsed.hardware().map(|it| (it.cpu_millis / 1000, it.memory_bytes >> 30)),
            ))
        };
        assert_eq!(read("m7gd.2xlarge"), Some(("arm64", Some((8, 32)))));
        assert_eq!(read("c7i-flex.large"), Some(("amd64", Some((2, 4)))));
        assert_eq!(read("r6a.48xlarge"), Some(("amd64", Some((192, 1536)))));
        assert_eq!(read("g5g.xlarge"), Some(("arm64", None)));
        for odd in ["g5.xlarge", "c5n.large", "t3.medium", "m5.metal"] {
            assert_eq!(read(odd), Some(("amd64", None)), "{odd}");
        }
        assert_eq!([read(""), read("large."), read("é9999999999999.é")], [None; 3]);
    }
}
