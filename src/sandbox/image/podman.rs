//! Finds an image in the caller's own podman store.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use sys::read_small;

use super::{Image, manifest};
use crate::sandbox::programs::{self, Search};
use crate::trace::OrTrace;

pub struct Podman {
    program: PathBuf,
    path: OsString,
}

impl Podman {
    pub fn find(search: &Search<'_>) -> Result<Self, String> {
        let path = std::env::join_paths(search.folders()).map_err(|error| error.to_string())?;
        Ok(Self { program: search.find("podman".as_ref())?, path })
    }

    pub fn inspect(&self, name: &str) -> Result<Value, String> {
        self.ask(&["image", "inspect", "--", name]).map(|described| described[0].clone())
    }

    pub fn pull(&self, name: &str) -> Result<Value, String> {
        programs::output(Command::new(&self.program).env("PATH", &self.path).args(["pull", "--quiet", "--", name]))?;
        self.inspect(name)
    }

    /// The view is built on the layers where they lie, since running the image by name would copy it, to change its
    /// files' owners.
    pub fn image(&self, described: &Value) -> Result<Image, String> {
        let entries = described["Config"]["Env"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let layers = layers(described, &self.ask(&["info", "--format=json"])?["store"])?;
        Ok(Image { variables: manifest::variables(entries), layers, _lock: None })
    }

    fn ask(&self, words: &[&str]) -> Result<Value, String> {
        // Podman's first command leaves a process that holds its namespace, and with it these variables.
        let settings = std::env::vars_os().filter(|(name, _)| finds_the_store(&name.to_string_lossy()));
        let mut command = Command::new(&self.program);
        let text = programs::output(command.env_clear().envs(settings).env("PATH", &self.path).args(words))?;
        serde_json::from_str(&text).map_err(|error| error.to_string())
    }
}

fn finds_the_store(variable: &str) -> bool {
    ["HOME", "USER", "TMPDIR", "DBUS_SESSION_BUS_ADDRESS"].contains(&variable)
        || ["XDG_", "CONTAINERS_", "STORAGE_"].iter().any(|start| variable.starts_with(start))
}

fn layers(image: &Value, store: &Value) -> Result<Vec<PathBuf>, String> {
    let folders: Vec<PathBuf> = match store["graphDriverName"].as_str().unwrap_or_default() {
        "overlay" => {
            let lists =
                ["UpperDir", "LowerDir"].into_iter().filter_map(|key| image["GraphDriver"]["Data"][key].as_str());
            lists.flat_map(std::env::split_paths).filter(|folder| folder.is_absolute()).collect()
        }
        "vfs" => whole_copy(image, store).into_iter().collect(),
        other => return Err(format!("the storage driver is {other}; use a store with overlay or vfs")),
    };
    // That program marks deleted files in a way that the kernel does not know.
    if folders.len() > 1 && uses_fuse(store) {
        return Err("the store uses fuse-overlayfs; take mount_program out of storage.conf, and pull again".into());
    }
    let folders = folders
        .iter()
        .map(|folder| folder.canonicalize().or_trace("find an image's layer"))
        .collect::<Option<Vec<_>>>();
    folders.filter(|folders| !folders.is_empty()).ok_or_else(|| "its files are not in podman's store".into())
}

/// By its settings, or because podman chose it.
fn uses_fuse(store: &Value) -> bool {
    let mark = Path::new(store["graphRoot"].as_str().unwrap_or_default()).join("overlay/.has-mount-program");
    !store["graphOptions"]["overlay.mount_program"].is_null()
        || read_small(mark).is_ok_and(|text| text.trim() == "true")
}

/// This driver keeps each layer whole, and podman does not say where.
fn whole_copy(image: &Value, store: &Value) -> Option<PathBuf> {
    let root = Path::new(store["graphRoot"].as_str()?);
    let index: Vec<Value> =
        serde_json::from_str(&read_small(root.join("vfs-images/images.json")).or_trace("read podman's index")?)
            .or_trace("parse podman's index")?;
    let entry = index.iter().find(|entry| entry["id"] == image["Id"])?;
    Some(root.join("vfs/dir").join(entry["layer"].as_str()?))
}
