//! Takes the run's authority out of a store that the tests copied among their outputs.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::fs::FileExt;

use rustix::fs::{MemfdFlags, memfd_create};

use super::files::LARGEST_STORE;

#[derive(Default)]
pub struct Additions {
    pub(super) to_bundles: String,
    /// Each truststore as the tests see it, and as it is.
    pub(super) truststores: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Additions {
    /// The file as it would be in a run with no authority, if that differs.
    pub fn undo(&self, file: &File) -> io::Result<Option<File>> {
        let facts = file.metadata()?;
        if facts.len() > 2 * LARGEST_STORE {
            return Ok(None);
        }
        let mut content = vec![0; facts.len() as usize];
        file.read_exact_at(&mut content, 0)?;
        let Some(content) = self.without(&content) else { return Ok(None) };
        let mut copy = File::from(memfd_create("output", MemfdFlags::CLOEXEC)?);
        copy.write_all(&content)?;
        copy.rewind()?;
        copy.set_permissions(facts.permissions())?;
        copy.set_modified(facts.modified()?)?;
        Ok(Some(copy))
    }

    fn without(&self, content: &[u8]) -> Option<Vec<u8>> {
        if let Some((_, real)) = self.truststores.iter().find(|(seen, _)| seen == content) {
            return Some(real.clone());
        }
        let (mut rest, mut done) = (Vec::new(), 0);
        for start in memchr::memmem::find_iter(content, &self.to_bundles) {
            rest.extend(&content[done..start]);
            done = start + self.to_bundles.len();
        }
        (done > 0).then(|| [&rest, &content[done..]].concat())
    }
}
