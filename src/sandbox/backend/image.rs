//! Finds an image in the caller's own podman store.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::programs::{self, Search};
use crate::policy::{Origin, Setting};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Image {
    pub id: String,
    /// Those that the image sets.
    pub variables: Vec<(String, String)>,
    pub(super) store: PathBuf,
    pub(super) driver: String,
    /// The program that mounts the store's overlays, where the kernel does not.
    pub(super) mounter: Option<String>,
}

impl Image {
    pub(super) fn find(podman: &Path, name: &Setting<String>, search: &Search<'_>) -> Result<Self, String> {
        let path: OsString = std::env::join_paths(search.folders()).map_err(|error| error.to_string())?;
        let ask = |words: &[&str]| programs::output(Command::new(podman).env("PATH", &path).args(words));
        let parse = |text: String| serde_json::from_str::<Value>(&text).map_err(|error| error.to_string());
        let store =
            ask(&["info", "--format=json"]).and_then(parse).map_err(|why| format!("podman info failed: {why}"))?;
        let inspect = || ask(&["image", "inspect", "--", name]);
        let described = inspect().or_else(|why| match name.origin {
            // A pull request can edit a policy file, and a pull goes out with the runner's network and logins.
            Origin::File { .. } => Err(format!("{why}; run `podman pull {}` in an earlier step", name.value)),
            _ => ask(&["pull", "--quiet", "--", name]).and_then(|_| inspect()),
        });
        let described =
            described.and_then(parse).map_err(|why| format!("cannot get the image {}: {why}", name.value))?;
        Self::read(&described[0], &store["store"]).ok_or_else(|| "podman's description of the image is unknown".into())
    }

    fn read(image: &Value, store: &Value) -> Option<Self> {
        let entries = image["Config"]["Env"].as_array().into_iter().flatten();
        let variables = entries.filter_map(|entry| entry.as_str()?.split_once('='));
        Some(Self {
            id: image["Id"].as_str()?.into(),
            variables: variables.map(|(name, value)| (name.into(), value.into())).collect(),
            store: store["graphRoot"].as_str()?.into(),
            driver: store["graphDriverName"].as_str()?.into(),
            mounter: store["graphOptions"]["overlay.mount_program"]["Executable"].as_str().map(String::from),
        })
    }
}
