//! The images that an archive holds for this machine, by Docker's `manifest.json` or by an OCI index.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::archive::Archive;
use crate::digest::sha256;

const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
/// Those that every processor of the architecture runs.
const BASE_VARIANTS: [&str; 3] = ["", "v1", "v8"];
/// For all of an archive's indexes, manifests and configurations together.
const MOST_JSON: u64 = 16 << 20;
const DEEPEST_INDEX: u32 = 4;
const MOST_LAYERS: usize = 500;
/// The first is a whole name, and the second often only a tag.
const NAME_ANNOTATIONS: [&str; 2] = ["io.containerd.image.name", "org.opencontainers.image.ref.name"];

pub struct Manifest {
    /// `sha256:` and the digest of its configuration.
    pub id: String,
    /// As the archive spells them. They are untrusted text.
    pub names: BTreeSet<String>,
    pub variables: Vec<(String, String)>,
    /// The lowest first.
    pub(super) layers: Vec<Layer>,
}

pub(super) struct Layer {
    pub member: String,
    /// The digest that it must have once it is decompressed.
    pub content: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: String,
    repo_tags: Option<BTreeSet<String>>,
    layers: Option<Vec<String>>,
}

/// An index or a manifest.
#[derive(Deserialize)]
struct Node {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
struct Descriptor {
    digest: String,
    platform: Option<Platform>,
    annotations: Option<BTreeMap<String, String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Platform {
    os: String,
    architecture: String,
    variant: String,
}

#[derive(Deserialize)]
struct Configuration {
    #[serde(default)]
    os: String,
    #[serde(default)]
    architecture: String,
    config: Option<Process>,
    rootfs: Option<RootFs>,
}

#[derive(Deserialize)]
struct Process {
    #[serde(rename = "Env")]
    env: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct RootFs {
    diff_ids: Option<Vec<String>>,
}

impl Descriptor {
    fn member(&self) -> String {
        format!("blobs/{}", self.digest.replace(':', "/"))
    }
}

/// The digest that a member's name promises.
pub(super) fn digest_in(member: &str) -> Option<&str> {
    let digest = member.strip_prefix("blobs/sha256/").or(member.strip_suffix(".json"))?;
    (digest.len() == 64 && digest.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(digest)
}

pub(super) fn mismatch(member: &str) -> io::Error {
    io::Error::other(format!("{member:?} does not match its digest; save the image again"))
}

impl Archive {
    /// At least one.
    pub fn images(&self) -> io::Result<Vec<Manifest>> {
        let mut reader = Reader { archive: self, json: 0, found: BTreeMap::new(), foreign: BTreeSet::new() };
        if self.has("manifest.json") {
            for saved in reader.parse::<Option<Vec<Saved>>>("manifest.json")?.0.into_iter().flatten() {
                reader.add(&saved.config, saved.layers.unwrap_or_default(), saved.repo_tags.unwrap_or_default())?;
            }
        }
        if reader.found.is_empty() && self.has("index.json") {
            reader.follow("index.json", None, 0)?;
        }
        let others = Vec::from_iter(reader.foreign.into_iter().take(8)).join(", ");
        match reader.found.is_empty() {
            false => Ok(reader.found.into_values().collect()),
            true if others.is_empty() => Err(io::Error::other("it holds no image; make it with `docker save`")),
            true => Err(io::Error::other(format!("it holds no image for linux/{ARCHITECTURE}, only for {others:?}"))),
        }
    }
}

struct Reader<'a> {
    archive: &'a Archive,
    json: u64,
    found: BTreeMap<String, Manifest>,
    /// The platforms that were passed over.
    foreign: BTreeSet<String>,
}

impl Reader<'_> {
    /// Also returns its digest.
    fn parse<T: DeserializeOwned>(&mut self, member: &str) -> io::Result<(T, String)> {
        let (mut input, mut bytes) = (self.archive.member(member)?, Vec::new());
        self.count(input.limit())?;
        input.read_to_end(&mut bytes)?;
        let digest = sha256(&bytes);
        if digest_in(member).is_some_and(|promised| promised != digest) {
            return Err(mismatch(member));
        }
        let parsed = serde_json::from_slice(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes));
        Ok((parsed.map_err(|error| io::Error::other(format!("{member:?} is not valid: {error}")))?, digest))
    }

    fn count(&mut self, bytes: u64) -> io::Result<()> {
        self.json += bytes;
        let too_large = || io::Error::other(format!("its manifests are over {}", policy::format_size(MOST_JSON)));
        (self.json <= MOST_JSON).then_some(()).ok_or_else(too_large)
    }

    fn follow(&mut self, member: &str, name: Option<&String>, depth: u32) -> io::Result<()> {
        if depth > DEEPEST_INDEX {
            return Err(io::Error::other(format!("its indexes are over {DEEPEST_INDEX} deep")));
        }
        let Node { manifests, config, layers } = self.parse(member)?.0;
        if let Some(config) = config {
            self.count(name.map_or(0, |name| name.len() as u64))?;
            let layers = layers.iter().flatten().map(Descriptor::member).collect();
            return self.add(&config.member(), layers, name.into_iter().cloned().collect());
        }
        for entry in manifests.iter().flatten() {
            if !entry.digest.starts_with("sha256:") {
                return Err(io::Error::other("its index has another digest than sha256"));
            }
            if entry.platform.as_ref().is_none_or(|it| self.suits(&it.os, &it.architecture, &it.variant)) {
                let own = NAME_ANNOTATIONS.iter().find_map(|key| entry.annotations.as_ref()?.get(*key));
                self.follow(&entry.member(), name.or(own), depth + 1)?;
            }
        }
        Ok(())
    }

    fn suits(&mut self, os: &str, architecture: &str, variant: &str) -> bool {
        let suits = ["", "linux"].contains(&os)
            && ["", ARCHITECTURE].contains(&architecture)
            && BASE_VARIANTS.contains(&variant);
        // Attestations have this in a platform's place.
        if !suits && os != "unknown" {
            self.foreign.insert(format!("{os}/{architecture}/{variant}").trim_end_matches('/').into());
        }
        suits
    }

    fn add(&mut self, config: &str, members: Vec<String>, names: BTreeSet<String>) -> io::Result<()> {
        let (Configuration { os, architecture, config: process, rootfs }, digest) = self.parse(config)?;
        // Signatures and other artefacts have no files.
        let Some(rootfs) = rootfs.filter(|_| self.suits(&os, &architecture, "")) else { return Ok(()) };
        let contents = rootfs.diff_ids.unwrap_or_default();
        if contents.len() != members.len() {
            return Err(io::Error::other("its manifest and its configuration differ in their layers"));
        }
        if members.len() > MOST_LAYERS {
            return Err(io::Error::other(format!("it has over {MOST_LAYERS} layers")));
        }
        let layers = members.into_iter().zip(contents).map(|(member, content)| Layer { member, content }).collect();
        let entries = process.and_then(|process| process.env).unwrap_or_default();
        let (id, variables) = (format!("sha256:{digest}"), variables(entries.iter().map(String::as_str)));
        let manifest = Manifest { id: id.clone(), names: BTreeSet::new(), variables, layers };
        self.found.entry(id).or_insert(manifest).names.extend(names);
        Ok(())
    }
}

/// Those of an image's `NAME=value` entries that a process can have.
pub(super) fn variables<'a>(entries: impl Iterator<Item = &'a str>) -> Vec<(String, String)> {
    let pairs = entries.filter(|entry| !entry.contains('\0')).filter_map(|entry| entry.split_once('='));
    pairs.filter(|(name, _)| !name.is_empty()).map(|(name, value)| (name.into(), value.into())).collect()
}
