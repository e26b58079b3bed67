//! Which boundary the tests run behind, and in which image.

use std::fmt;

use super::error::{Invalid, PolicyError};
use super::{Key, Policy};

const LONGEST_IMAGE_NAME: usize = 512;
/// With one of these, podman would read a file or ask a daemon in place of its store.
const TRANSPORTS: [&str; 8] =
    ["containers-storage", "dir", "docker-archive", "docker-daemon", "oci", "oci-archive", "sif", "tarball"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Backend {
    /// `Namespaces` where there is a route to it, and otherwise `Landlock`.
    #[default]
    Auto,
    Namespaces,
    Gvisor,
    Podman,
    Landlock,
    MicroVm,
}

impl Backend {
    pub const ALL: [Self; 6] =
        [Self::Auto, Self::Namespaces, Self::Gvisor, Self::Podman, Self::Landlock, Self::MicroVm];

    pub fn first_choice(self) -> Self {
        if self == Self::Auto { Self::Namespaces } else { self }
    }

    pub fn runs_images(self) -> bool {
        matches!(self, Self::Auto | Self::Namespaces | Self::Gvisor | Self::Podman | Self::MicroVm)
    }

    /// Whether it never contains less than `other` does.
    pub(super) fn is_within(self, other: Self) -> bool {
        match other {
            Self::Landlock => true,
            Self::Auto => self != Self::Landlock,
            Self::Namespaces => !matches!(self, Self::Auto | Self::Landlock),
            Self::Gvisor | Self::Podman | Self::MicroVm => self == other,
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Auto => "auto",
            Self::Landlock => "landlock",
            Self::Namespaces => "namespaces",
            Self::Gvisor => "gvisor",
            Self::Podman => "podman",
            Self::MicroVm => "microvm",
        })
    }
}

/// Whether an image is given as a file, and not by its name in a store.
pub fn is_image_archive(image: &str) -> bool {
    [".tar", ".tar.gz", ".tgz"].iter().any(|ending| image.to_ascii_lowercase().ends_with(ending))
}

/// An image's name, or the path of an archive.
pub(super) fn image(text: &str) -> Result<String, Invalid> {
    let has_transport = text.split_once(':').is_some_and(|(start, _)| TRANSPORTS.contains(&start));
    if is_image_archive(text) && !has_transport && !text.contains("://") && !text.contains(char::is_control) {
        return Ok(text.to_owned());
    }
    image_name(text)
}

fn image_name(text: &str) -> Result<String, Invalid> {
    let name = text.strip_prefix("docker://").unwrap_or(text);
    let is_plain = name.len() <= LONGEST_IMAGE_NAME
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-/:@".contains(&byte))
        && !name.contains("//")
        && !is_image_archive(name)
        && name.split_once(':').is_none_or(|(start, _)| !TRANSPORTS.contains(&start));
    // Not repeated, since a pasted URL may hold a password.
    let invalid = || {
        Invalid::new(
            "it is not an image's name",
            "write it as `docker images` shows it, or name a .tar or .tar.gz file",
        )
    };
    is_plain.then(|| name.to_owned()).ok_or_else(invalid)
}

/// An image that nothing runs in would be a setting silently dropped.
pub(super) fn check(policy: &Policy) -> Result<(), PolicyError> {
    match &policy.image {
        Some(image) if !policy.backend.runs_images() => {
            let cause = format!("the {} backend cannot run an image", *policy.backend);
            Err(Invalid::new(cause, "choose another, or leave the image out").for_key(Key::Image, &image.origin))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::{image, is_image_archive};

    #[test]
    fn an_image_is_a_name_or_an_archive_and_never_an_option() {
        for name in ["python:3.13-slim", "registry.example:5000/team/tests@sha256:0a1b", "3f2a9c1d7e3b"] {
            assert_eq!((image(name).ok().as_deref(), is_image_archive(name)), (Some(name), false));
        }
        for path in ["image.tar", "/srv/my images/app:1.TAR", "../image.tar.gz", "~/image.tgz"] {
            assert_eq!((image(path).ok().as_deref(), is_image_archive(path)), (Some(path), true));
        }
        assert_eq!(image("docker://python:3").ok().as_deref(), Some("python:3"));
        let others = ["--privileged", "oci-archive:image.tar", "dir:/srv", "./image", "a b", "docker://image.tar"];
        for text in others.into_iter().chain(["https://hub.example/a", "https://hub.example/a.tar"]) {
            assert!(image(text).is_err(), "{text}");
        }
    }
}
