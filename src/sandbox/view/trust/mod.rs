//! Makes clients trust the run's authority, by showing them their own stores with one more certificate.
//!
//! Files serve where a variable would be cleared or ignored. A client whose store is missed refuses the gateway, which
//! reports that.

mod files;
mod java;
mod nss;
mod pem;
mod places;
mod undo;

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use protocol::{Failure, Step};
use yasna::{ASN1Error, ASN1ErrorKind, ASN1Result};

use super::tree::trace;
use super::{Planner, conda};
use crate::trace::{IfPresent, OrTrace};
use places::Group;
pub use undo::Additions;

/// The certificate alone. The hooks read it, and so may a test.
const AUTHORITY: &str = "/.contain-tests/authority.pem";
const COPIES: &str = "/.contain-tests/bundles";
/// For the toolchains' truststores, and again for their bundles. The plan holds them all, and this is 30 or more.
const MOST_BYTES_OF_A_KIND: usize = 8 << 20;

/// The certificate to trust.
pub struct Anchor<'a> {
    pub der: &'a [u8],
    pub pem: String,
    /// A folder for a temporary file.
    pub scratch: &'a Path,
}

#[derive(Default)]
pub struct Trust {
    /// To set for the tests.
    pub variables: Vec<(&'static str, PathBuf)>,
    pub additions: Additions,
}

/// A self-signed one, with two of its fields in DER.
struct Certificate<'a> {
    der: &'a [u8],
    serial_number: Vec<u8>,
    name: Vec<u8>,
}

impl<'a> Certificate<'a> {
    fn parse(der: &'a [u8]) -> ASN1Result<Self> {
        match &parts_of(parts_of(der)?.first().map_or(&[], Vec::as_slice))?[..] {
            [_, serial_number, _, name, ..] => {
                Ok(Self { der, serial_number: serial_number.clone(), name: name.clone() })
            }
            _ => Err(ASN1Error::new(ASN1ErrorKind::Eof)),
        }
    }
}

fn parts_of(sequence: &[u8]) -> ASN1Result<Vec<Vec<u8>>> {
    yasna::parse_ber(sequence, |parts| parts.collect_sequence_of(|part| part.read_der()))
}

struct Installer<'a, 'b> {
    planner: &'a mut Planner<'b>,
    anchor: &'a Anchor<'a>,
    hashed_name: String,
    /// The files and folders that have the certificate.
    done: HashSet<PathBuf>,
    trust: Trust,
}

impl Planner<'_> {
    /// Call this when all else is decided, since only what the tests may read is copied.
    pub(super) fn add_trust(&mut self, anchor: &Anchor<'_>, home: &Path) -> Result<Trust, Failure> {
        let reading = "read the run's certificate";
        let certificate = Certificate::parse(anchor.der).map_err(io::Error::other).step(reading)?;
        let hashed_name = pem::hashed_name(&certificate).map_err(io::Error::other).step(reading)?;
        self.tree.write(AUTHORITY, anchor.pem.clone());
        let database = trace(home).map_or(home.into(), |home| home.path).join(places::NSS_DATABASE);
        if self.tree.is_fresh(&database) {
            let content = nss::database(&certificate, anchor.scratch).step("make Chromium's list of authorities")?;
            self.tree.write_bytes(database, content);
        }
        let additions = Additions { to_bundles: pem::addition(&anchor.pem), truststores: Vec::new() };
        let trust = Trust { variables: Vec::new(), additions };
        let mut installer = Installer { planner: self, anchor, hashed_name, done: HashSet::new(), trust };
        installer.install();
        Ok(installer.trust)
    }
}

impl Installer<'_, '_> {
    fn install(&mut self) {
        for bundle in self.find(&[], places::SYSTEM_BUNDLES) {
            self.extend_bundle(&bundle);
        }
        if self.done.is_empty() {
            self.set_if_absent("SSL_CERT_FILE");
        }
        // Node has its authorities compiled in.
        self.set_if_absent("NODE_EXTRA_CA_CERTS");
        for folder in self.find(&[], places::SYSTEM_FOLDERS) {
            self.extend_folder(&folder);
        }

        let conda = conda::prefixes(self.planner.around.passed);
        let mut installations = self.find(&[], places::INSTALLATIONS);
        installations.extend(conda.iter().filter_map(|prefix| self.planner.find(prefix)));
        let bundles = Vec::from_iter(places::BUNDLES.iter().flat_map(|group| self.find_group(&installations, group)));
        up_to_the_limit(&bundles, |bundle| self.extend_bundle(bundle));

        let named = self.java_property("javax.net.ssl.trustStore");
        let mut stores = Vec::from_iter(named.iter().filter_map(|path| self.planner.find(path.as_ref())));
        stores.extend(self.find_group(&installations, &places::TRUSTSTORES));
        let passwords = self.java_property("javax.net.ssl.trustStorePassword");
        up_to_the_limit(&stores, |store| self.extend_truststore(store, &passwords));

        for name in places::VARIABLES {
            self.serve_variable(name);
        }
    }

    fn find(&self, bases: &[PathBuf], places: &[&str]) -> Vec<PathBuf> {
        let mut seen = HashSet::new();
        let found = places.iter().flat_map(|place| self.planner.find_all(bases, place));
        found.filter(|path| seen.insert(path.clone())).collect()
    }

    fn find_group(&self, installations: &[PathBuf], group: &Group) -> Vec<PathBuf> {
        let folders = self.find(installations, group.folders);
        folders.chunks(1).flat_map(|folder| self.find(folder, group.files)).collect()
    }

    fn variable(&self, name: &str) -> Option<&OsStr> {
        self.planner.around.passed.get(OsStr::new(name)).map(|value| &**value).filter(|value| !value.is_empty())
    }

    fn java_property(&self, name: &str) -> Vec<String> {
        let options = places::JAVA_OPTIONS.iter().filter_map(|variable| self.variable(variable)?.to_str());
        options.flat_map(|options| java::property(options, name)).collect()
    }

    fn set_if_absent(&mut self, name: &'static str) {
        if self.variable(name).is_none() {
            self.trust.variables.push((name, AUTHORITY.into()));
        }
    }

    /// The job's own bundle may be a project's file, and some test's pin. So it stays, and the variable names a copy.
    fn serve_variable(&mut self, name: &'static str) -> Option<()> {
        let value = self.variable(name)?.to_owned();
        let folders = std::env::split_paths(&value).filter_map(|path| self.planner.find(&path));
        let folders = Vec::from_iter(folders.filter(|path| self.planner.is_folder(path)));
        for folder in &folders {
            self.extend_folder(folder);
        }
        let file = self.planner.find(value.as_ref());
        if !folders.is_empty() || file.as_ref().is_some_and(|file| self.done.contains(file)) {
            return None;
        }
        let own = match file.filter(|file| self.planner.is_in_view(file) || self.planner.tree.is_cleaned(file)) {
            Some(file) => pem::certificates_in(&self.planner.read_store(&file).or_trace(format_args!("read {name}"))?),
            None => String::new(),
        };
        let mut copy = Path::new(COPIES).join(name);
        if places::FOLDER_VARIABLES.contains(&name) {
            self.planner.tree.write(copy.join(format!("{}.0", self.hashed_name)), self.anchor.pem.clone());
        } else {
            copy.set_extension("pem");
            self.planner.tree.write(&copy, own + &self.trust.additions.to_bundles);
        }
        self.trust.variables.push((name, copy));
        Some(())
    }

    fn extend_bundle(&mut self, path: &Path) -> Option<usize> {
        let mut bundle = self.read_new(path)?;
        bundle.extend(self.trust.additions.to_bundles.bytes());
        Some(self.replace(path, bundle))
    }

    fn extend_truststore(&mut self, path: &Path, passwords: &[String]) -> Option<usize> {
        let store = self.read_new(path)?;
        let extended = java::with_certificate(&store, self.anchor.der, passwords).ok_or("its format is unknown");
        let extended = extended.or_trace(format_args!("add the run's authority to {}", path.display()))?;
        self.trust.additions.truststores.push((extended.clone(), store));
        Some(self.replace(path, extended))
    }

    fn extend_folder(&mut self, folder: &Path) -> Option<()> {
        (self.planner.is_in_view(folder) && self.planner.is_folder(folder) && self.done.insert(folder.into()))
            .then_some(())?;
        let mut names = (0..).map(|number| folder.join(format!("{}.{number}", self.hashed_name)));
        let free = names.find(|path| self.planner.find(path).is_none())?;
        self.replace(&free, self.trust.additions.to_bundles.clone().into());
        Some(())
    }

    fn read_new(&self, path: &Path) -> Option<Vec<u8>> {
        let is_new = !self.done.contains(path) && self.planner.is_in_view(path);
        is_new.then(|| self.planner.read_store(path))?.if_present(format_args!("read {}", path.display()))
    }

    /// Returns the size.
    fn replace(&mut self, path: &Path, content: Vec<u8>) -> usize {
        let size = content.len();
        self.done.insert(path.into());
        match self.planner.is_the_images(path) {
            true => self.planner.tree.write_into_image(path, content),
            false => self.planner.tree.write_bytes(path, content),
        }
        size
    }
}

fn up_to_the_limit(stores: &[PathBuf], mut extend: impl FnMut(&Path) -> Option<usize>) {
    let mut bytes = 0;
    for store in stores {
        if bytes < MOST_BYTES_OF_A_KIND {
            bytes += extend(store).unwrap_or(0);
        } else {
            tracing::debug!("cannot add the run's authority to {}: there are too many such files", store.display());
        }
    }
}
