//! Reads a flag such as `90s` or `1h30m`.

use jiff::SignedDuration;
use noderoll_core::{clip, drain::LONGEST_SECONDS};

pub fn seconds(text: &str) -> Result<u32, String> {
    let span = text.parse().map(SignedDuration::from_secs).or_else(|_| text.parse());
    let seconds = span.ok().and_then(|span: SignedDuration| u32::try_from(span.as_secs()).ok());
    seconds.filter(|seconds| *seconds <= LONGEST_SECONDS).ok_or_else(|| {
        format!("{:?} is no duration up to 12h: write it as 90s, 15m or 1h30m", clip(text, 40))
    })
}
