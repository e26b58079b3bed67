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
}

impl Backend {
    pub const ALL: [Self; 5] = [Self::Auto, Self::Namespaces, Self::Gvisor, Self::Podman, Self::Landlock];

    pub fn first_choice(self) -> Self {
        if self == Self::Auto { Self::Namespaces } else { self }
    }

    /// Whether it never contains less than `other` does.
    pub(super) fn is_within(self, other: Self) -> bool {
        match other {
            Self::Landlock => true,
            Self::Auto => self != Self::Landlock,
            Self::Namespaces => !matches!(self, Self::Auto | Self::Landlock),
            Self::Gvisor | Self::Podman => self == other,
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
        })
    }
}

pub(super) fn image_name(text: &str) -> Result<String, Invalid> {
    let name = text.strip_prefix("docker://").unwrap_or(text);
    let is_plain = name.len() <= LONGEST_IMAGE_NAME
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-/:@".contains(&byte))
        && !name.contains("//")
        && name.split_once(':').is_none_or(|(start, _)| !TRANSPORTS.contains(&start));
    // Not repeated, since a pasted URL may hold a password.
    let invalid = || Invalid::new("it is not an image's name", "write it as `podman images` shows it, or give its id");
    is_plain.then(|| name.to_owned()).ok_or_else(invalid)
}

/// An image that nothing runs in would be a setting silently dropped.
pub(super) fn check(policy: &Policy) -> Result<(), PolicyError> {
    match &policy.image {
        Some(image) if *policy.backend != Backend::Podman => {
            let cause = format!("only the podman backend runs an image, and the backend is {}", *policy.backend);
            Err(Invalid::new(cause, "choose podman, or leave the image out").for_key(Key::Image, &image.origin))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::image_name;

    #[test]
    fn an_image_is_a_name_and_never_a_file_or_an_option() {
        for name in ["python:3.13-slim", "registry.example:5000/team/tests@sha256:0a1b", "3f2a9c1d7e3b"] {
            assert_eq!(image_name(name).ok().as_deref(), Some(name));
        }
        assert_eq!(image_name("docker://python:3").ok().as_deref(), Some("python:3"));
        for text in ["--privileged", "oci-archive:image.tar", "dir:/srv", "./image", "a b", "https://hub.example/a"] {
            assert!(image_name(text).is_err(), "{text}");
        }
    }
}
