//! The image that takes the place of the runner's system folders: from an archive, or from Docker's or Podman's store.

pub mod archive;
mod bounds;
mod cache;
pub mod docker;
mod layers;
pub mod manifest;
mod podman;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use policy::{Setting, is_image_archive};
use protocol::{Cause, Failure};
use sys::Beneath;

use super::programs::Search;
use crate::digest::sha256_of;
use archive::Archive;
pub use cache::places as cache_places;
use cache::{Cache, Cached, Description};
use docker::{Docker, may_pull};
use podman::Podman;

pub struct Image {
    /// Those that the image sets.
    pub variables: Vec<(String, String)>,
    /// The folders that the view is built on, the topmost first.
    pub layers: Vec<PathBuf>,
    /// Keeps them in the cache.
    _lock: Option<File>,
}

impl Image {
    pub(super) fn find(
        image: &Setting<String>,
        prefers_podman: bool,
        workspace: &Path,
        search: &Search<'_>,
    ) -> Result<Self, Failure> {
        let found = match is_image_archive(image) {
            true => from_archive(image, workspace, search).map_err(|error| error.to_string()),
            false => from_a_store(image, prefers_podman, search),
        };
        found.map_err(|why| Failure::new(Cause::Other, format!("cannot get the image {}: {why}", image.value)))
    }

    /// Its `/etc/passwd`.
    pub fn accounts(&self) -> String {
        let read = |layer: &PathBuf| Beneath::open(layer).ok()?.read(Path::new("etc/passwd"), 1 << 20).ok();
        String::from_utf8_lossy(&self.layers.iter().find_map(read).unwrap_or_default()).into_owned()
    }
}

/// Both stores come before a pull, which might bring a stranger's image of the same name.
fn from_a_store(name: &Setting<String>, prefers_podman: bool, search: &Search<'_>) -> Result<Image, String> {
    let (docker, podman) = (Docker::find(search), Podman::find(search));
    let mut reasons = Vec::new();
    let mut docker_answers = false;
    for asks_podman in [prefers_podman, !prefers_podman] {
        reasons.push(match (asks_podman, &docker, &podman) {
            (false, Ok(docker), _) => match docker.id(name) {
                Ok(id) => return from_docker(docker, &id, search),
                Err(why) => {
                    docker_answers = why.to_lowercase().contains("no such image");
                    format!("docker: {why}")
                }
            },
            (true, _, Ok(podman)) => match podman.inspect(name) {
                Ok(described) => return podman.image(&described),
                Err(why) => format!("podman: {why}"),
            },
            (false, Err(why), _) | (true, _, Err(why)) => why.clone(),
        });
    }
    let with_reasons = |advice: String| format!("{advice}\n  {}", reasons.join("\n  "));
    match (&docker, &podman) {
        (Ok(docker), _) if docker_answers && !prefers_podman => {
            from_docker(docker, &docker.pull(name).map_err(with_reasons)?, search)
        }
        (_, Ok(podman)) => {
            podman.image(&may_pull(name, "podman").and_then(|()| podman.pull(name)).map_err(with_reasons)?)
        }
        _ => Err(with_reasons("install and start Docker, or name a .tar file that `docker save` wrote".into())),
    }
}

fn from_docker(docker: &Docker, id: &str, search: &Search<'_>) -> Result<Image, String> {
    let save = |files: &Path| unpack(&docker.save(id, files).map_err(io::Error::other)?, files);
    cached(&format!("docker {id}"), search, save).map_err(|error| error.to_string())
}

/// It is known by all its bytes. By its layers' digests, an archive could get a cached image that it does not hold.
fn from_archive(path: &Setting<String>, workspace: &Path, search: &Search<'_>) -> io::Result<Image> {
    let file = archive::open_file(path, workspace, search)?;
    let state = || file.metadata().and_then(|facts| Ok((facts.len(), facts.modified()?)));
    let before = state()?;
    cached(&format!("archive {}", sha256_of(&file)?), search, |files| {
        let description = unpack(&file, files)?;
        if state()? == before { Ok(description) } else { Err(io::Error::other("it changed while it was read")) }
    })
}

fn cached(source: &str, search: &Search<'_>, make: impl FnOnce(&Path) -> io::Result<Description>) -> io::Result<Image> {
    let cache = Cache::open(&cache::places(), |path| search.is_outside(path))?;
    let Cached { files, description, lock } = cache.get(source, make)?;
    Ok(Image { variables: description.variables, layers: vec![files], _lock: Some(lock) })
}

/// The id of an archive's first image, for an engine that is to load it all onto the disk of `folder`.
pub fn vet(file: &File, folder: &Path) -> io::Result<String> {
    let (archive, mut room) = (Archive::read(file, folder)?, bounds::Room::in_folder(folder)?);
    let images = archive.images()?;
    images.iter().try_for_each(|image| layers::check_size(&archive, &image.layers, &mut room))?;
    Ok(images.into_iter().next().map(|image| image.id).unwrap_or_default())
}

fn unpack(file: &File, files: &Path) -> io::Result<Description> {
    let archive = Archive::read(file, files)?;
    match <[_; 1]>::try_from(archive.images()?) {
        Ok([image]) => {
            Ok(Description { bytes: layers::unpack(&archive, &image.layers, files)?, variables: image.variables })
        }
        Err(images) => {
            let names = Vec::from_iter(images.iter().take(8).map(|image| image.names.first().unwrap_or(&image.id)));
            Err(io::Error::other(format!("it holds {} images, as in {names:?}; save one alone", images.len())))
        }
    }
}
