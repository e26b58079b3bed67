//! Collects a run's exchanges, and writes them to `HOST.har`.

mod entry;
mod merge;

use std::collections::BTreeMap;
use std::path::PathBuf;

use policy::Target;
use serde_json::Value;
use url::Position;

use crate::folder::{self, Folder};
use crate::message::{Answer, Request, target_of};
use crate::scrub::{Finder, Scrubber};
use crate::{LARGEST_FOLDER, PLACEHOLDER};

/// As it went over the wire.
pub struct Exchange {
    pub request: Request,
    pub answer: Answer,
}

/// The exchanges with each host.
#[derive(Default)]
pub struct Tape {
    hosts: BTreeMap<String, Track>,
    size: usize,
}

#[derive(Default)]
struct Track {
    /// By the order in which they began.
    exchanges: BTreeMap<u64, Exchange>,
    /// The first request that could not be recorded, and why.
    failure: Option<(Request, String)>,
    /// It is not written, but its secrets are still kept out of the other files.
    is_left_out: bool,
}

/// What became of one file, in entries.
#[derive(Default)]
pub struct Saved {
    /// Relative to the workspace.
    pub path: PathBuf,
    pub recorded: usize,
    /// Of those, the ones whose body had not ended.
    pub unfinished: usize,
    /// Earlier ones whose request was not made again.
    pub kept: usize,
    /// Earlier ones whose request was made again, but less often.
    pub dropped: usize,
    /// Why the file was left as it was.
    pub error: Option<String>,
}

pub(crate) fn file_name(target: &Target) -> String {
    format!("{}.har", target.host).replace(':', "_")
}

impl Tape {
    /// `turn` grows with the time at which the request began.
    pub fn add(&mut self, turn: u64, exchange: Exchange) {
        let Exchange { request, answer } = &exchange;
        let headers = request.headers.iter().chain(&answer.headers).chain(&answer.trailers);
        let head = headers.map(|(name, value)| name.as_str().len() + value.len()).sum::<usize>();
        self.size += size_of::<Exchange>() + head + request.url.as_str().len() + request.body.len() + answer.body.len();
        if self.size > LARGEST_FOLDER {
            return self.fail(exchange.request, folder::too_large());
        }
        self.track(request).exchanges.insert(turn, exchange);
    }

    /// A recording with a hole in it is not written.
    pub fn fail(&mut self, mut request: Request, why: String) {
        request.body = Default::default();
        self.track(&request).failure.get_or_insert((request, why));
    }

    fn track(&mut self, request: &Request) -> &mut Track {
        self.hosts.entry(target_of(&request.url).as_ref().map(file_name).unwrap_or_default()).or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.hosts.is_empty()
    }

    /// Leaves out the hosts of these targets, and returns the names of their files.
    pub fn leave_out<'a>(&mut self, targets: impl Iterator<Item = &'a Target>) -> Vec<String> {
        let is_news = |track: &mut Track| !std::mem::replace(&mut track.is_left_out, true);
        targets.map(file_name).filter(|name| self.hosts.get_mut(name).is_some_and(is_news)).collect()
    }

    /// `finder_with` gives a finder of the job's secrets that knows these values too.
    pub fn save(self, folder: &Folder, finder_with: &dyn Fn(&[String]) -> Box<Finder>) -> Vec<Saved> {
        // A token that one host issues may be sent to another, under any name. So a first pass only learns.
        let finder = finder_with(&[]);
        let learner = Scrubber::new(&*finder);
        let all = self.hosts.values().flat_map(|track| track.exchanges.values());
        all.for_each(|exchange| drop(entry::of(exchange, &learner)));
        let finder = finder_with(&learner.into_learned());
        let scrubber = Scrubber::new(&*finder);
        let save = |(name, track): (String, Track)| {
            let shown = String::from_utf8_lossy(&scrubber.known(name.as_bytes())).into_owned();
            let mut saved = Saved { path: folder.path.join(&shown), ..Saved::default() };
            saved.unfinished = track.exchanges.values().filter(|it| it.answer.is_unfinished).count();
            let entries = match shown.contains(PLACEHOLDER) {
                true => Err("the host's name holds a secret".into()),
                false => track.entries(&scrubber),
            };
            saved.error = entries.and_then(|entries| write(folder, &name, entries, &mut saved)).err();
            saved
        };
        self.hosts.into_iter().filter(|(_, track)| !track.is_left_out).map(save).collect()
    }
}

impl Track {
    fn entries(self, scrubber: &Scrubber<'_>) -> Result<Vec<(Request, Value)>, String> {
        let failed = |request: &Request, why: &str| {
            format!(
                "{} {:.200} cannot be recorded: {why}",
                request.method,
                &scrubber.url(&request.url)[..Position::AfterPath]
            )
        };
        if let Some((request, why)) = &self.failure {
            return Err(failed(request, why));
        }
        let mut room = LARGEST_FOLDER;
        let entry = |exchange: Exchange| {
            let (request, json) = entry::of(&exchange, scrubber).map_err(|why| failed(&exchange.request, &why))?;
            let size = request.body.len() + json["response"]["content"]["text"].as_str().map_or(0, str::len);
            room = room.checked_sub(size).ok_or_else(folder::too_large)?;
            Ok((request, json))
        };
        self.exchanges.into_values().map(entry).collect()
    }
}

/// The earlier file is read only now, since a run beside this one may have added to it.
fn write(folder: &Folder, name: &str, entries: Vec<(Request, Value)>, saved: &mut Saved) -> Result<(), String> {
    let locked = folder.lock()?;
    let earlier = folder.has(name)?.then(|| folder.reading(&|_, _, _| Ok(())).har(&saved.path)).transpose()?;
    let content = format!("{:#}\n", merge::merge(earlier, entries, saved)?);
    if content.len() + folder.size_without(name)? > LARGEST_FOLDER {
        return Err(folder::too_large());
    }
    folder.replace(&locked, name, content.as_bytes())
}
