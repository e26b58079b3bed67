//! A made-up image, and what a probe must see in it.

use std::fs;
use std::io;
use std::path::Path;

use serde_json::json;

use crate::digest::sha256;

pub const ARCHIVE: &str = "image.tar";
const SHOWN: &str = "doctor/shown";
const DELETED: &str = "doctor/deleted";

/// It has the probe's libraries, and two files. Its second layer deletes one of them.
pub fn write_archive() -> io::Result<()> {
    let mut files = vec![(SHOWN.to_owned(), Vec::new()), (DELETED.to_owned(), Vec::new())];
    for path in sys::libraries::loaded() {
        files.push((path.to_string_lossy().trim_start_matches('/').into(), fs::read(&path)?));
    }
    let layers = [tar(files)?, tar(vec![(DELETED.replace('/', "/.wh."), Vec::new())])?];
    let digests = layers.each_ref().map(|layer| format!("sha256:{}", sha256(layer)));
    let config = json!({ "rootfs": { "diff_ids": digests } }).to_string();
    let manifest = json!([{ "Config": "config", "Layers": ["lower", "upper"] }]).to_string();
    let contents = layers.into_iter().chain([config.into(), manifest.into()]);
    let members = ["lower", "upper", "config", "manifest.json"].map(String::from).into_iter().zip(contents);
    fs::write(ARCHIVE, tar(members.collect())?)
}

fn tar(files: Vec<(String, Vec<u8>)>) -> io::Result<Vec<u8>> {
    let mut tar = tar::Builder::new(Vec::new());
    for (name, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o755);
        tar.append_data(&mut header, name, &*content)?;
    }
    tar.into_inner()
}

/// For the probe.
pub fn look() -> io::Result<()> {
    let has = |path: &str| Path::new("/").join(path).exists();
    let faults = [
        (!has(SHOWN), "the image's file is missing"),
        (has(DELETED), "a file that the image deleted is there"),
        (has("usr/bin/env"), "the runner's programs are there"),
        (has(SHOWN) && fs::write(Path::new("/").join(SHOWN), "").is_ok(), "the image can be written to"),
    ];
    faults.into_iter().find(|(is_so, _)| *is_so).map_or(Ok(()), |(_, fault)| Err(io::Error::other(fault)))
}
