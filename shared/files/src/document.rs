//! One small file, in JSON or YAML.

use encoding_rs_io::DecodeReaderBytesBuilder;
use noderoll_core::yaml;
use serde_json::Value;
use std::{
    fmt::Display,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

const MAX_DOCUMENT_BYTES: u64 = 8 << 20;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct BadFile {
    pub path: PathBuf,
    pub cause: String,
}

impl BadFile {
    pub(crate) fn new(path: &Path, cause: impl Display) -> Self {
        Self { path: path.to_owned(), cause: cause.to_string() }
    }
}

/// The file as UTF-8. A byte-order mark, which PowerShell writes, says how to decode it.
pub(crate) fn open(path: &Path) -> Result<impl Read + use<>, BadFile> {
    let file = File::open(path).map_err(|cause| BadFile::new(path, cause))?;
    Ok(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file))
}

/// The file's one document. An empty file is null.
pub fn read_document(path: &Path) -> Result<Value, BadFile> {
    let mut bytes = Vec::new();
    (open(path)?.take(MAX_DOCUMENT_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|cause| BadFile::new(path, cause))?;
    if bytes.len() as u64 > MAX_DOCUMENT_BYTES {
        return Err(BadFile::new(path, "it is larger than the limit of 8 MB"));
    }
    let text = String::from_utf8(bytes).map_err(|_| BadFile::new(path, yaml::BadYaml::NotText))?;
    yaml::parse(&text).map_err(|cause| BadFile::new(path, cause))
}
