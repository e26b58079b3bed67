//! Which mocks are in force where.

mod recognise;
mod sdks;
mod set_up_files;

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::rc::Rc;

use super::Context;
use super::model::{FILE_SCOPE, Model, ScopeId, ScopeKind, outwards};

/// How many fixtures and helpers are followed from one scope.
const MAX_REACH: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Mocked {
    Variable(Rc<str>),
    Environment,
    Network,
    /// By its name in the list.
    Sdk(&'static str),
    Files,
    Database,
    /// A temporary table, by its name in lower case.
    Table(String),
}

/// What one file's scopes mock and use, each moved to the scope where it takes effect.
struct Effects {
    /// With the position among the events from which each holds.
    mocks: Vec<HashMap<Mocked, usize>>,
    uses: Vec<BTreeSet<Rc<str>>>,
    definitions: Vec<HashMap<Rc<str>, ScopeId>>,
    parents: Vec<Option<ScopeId>>,
    /// For each helper, the scopes that call it. A fixture has none, since it runs before its tests.
    callers: HashMap<ScopeId, Vec<ScopeId>>,
}

impl Effects {
    fn new(model: &Model) -> Self {
        let scopes = &model.scopes;
        let home = |from| {
            let mut has_left = false;
            let stays = |&scope: &ScopeId| match scopes[scope].kind {
                ScopeKind::Block | ScopeKind::SetUp => {
                    has_left = true;
                    false
                }
                ScopeKind::Guard => !has_left,
                ScopeKind::Container | ScopeKind::Function => true,
            };
            outwards(scopes, from).find(stays).unwrap_or(FILE_SCOPE)
        };
        let mut effects = Self {
            mocks: vec![HashMap::new(); scopes.len()],
            uses: vec![BTreeSet::new(); scopes.len()],
            definitions: scopes.iter().map(|scope| scope.definitions.clone()).collect(),
            parents: scopes.iter().map(|scope| scope.parent).collect(),
            callers: HashMap::new(),
        };
        for (id, scope) in scopes.iter().enumerate() {
            effects.uses[home(id)].extend(scope.uses.iter().cloned());
            for name in &scope.uses {
                if let Some(helper) = effects.definition(name, id).filter(|&it| scopes[it].kind == ScopeKind::Function)
                {
                    effects.callers.entry(helper).or_default().push(id);
                }
            }
        }
        for (order, event) in model.events.iter().enumerate() {
            if event.method() == "fixture" {
                effects.callers.remove(&event.scope);
            }
            for mocked in recognise::mocks(event).into_iter().chain(sdks::mocked_by(event)) {
                let from = if recognise::follows_saving(event) { 0 } else { order };
                effects.mocks[home(event.scope)].entry(mocked).or_insert(from);
            }
            for fixture in recognise::fixtures(event) {
                effects.mocks[home(event.scope)].extend(recognise::plugin_fixture(fixture).map(|mocked| (mocked, 0)));
                effects.uses[home(event.scope)].insert(fixture.into());
            }
        }
        effects
    }

    fn definition(&self, name: &str, from: ScopeId) -> Option<ScopeId> {
        let mut around = std::iter::successors(Some(from), |&scope| self.parents[scope]);
        let found = around.find_map(|scope| self.definitions[scope].get(name).copied());
        found.filter(|&found| found != from && found < self.mocks.len())
    }
}

/// A scope of the scanned file, which is file 0, or of a set-up file.
type Site = (usize, ScopeId);

/// The mocks of a file, and of the set-up files around it.
pub struct Surroundings {
    files: Vec<Effects>,
    reach: HashMap<Site, Vec<Site>>,
}

impl Surroundings {
    pub fn new(path: &Path, model: &Model, context: &Context) -> Self {
        let others = set_up_files::lower_all(path, model.language, context);
        Self { files: std::iter::once(model).chain(&others).map(Effects::new).collect(), reach: HashMap::new() }
    }

    /// Whether any of these is mocked for the event at position `order` in `scope`, or by every caller of its helper.
    pub fn mock_any(&mut self, wanted: &[Mocked], scope: ScopeId, order: usize) -> bool {
        if self.in_force(wanted, scope, order) {
            return true;
        }
        let own = &self.files[0];
        let callers =
            std::iter::successors(Some(scope), |&scope| own.parents[scope]).find_map(|it| own.callers.get(&it));
        let callers = callers.filter(|callers| callers.len() <= MAX_REACH).cloned();
        callers.is_some_and(|callers| callers.into_iter().all(|caller| self.in_force(wanted, caller, usize::MAX)))
    }

    fn in_force(&mut self, wanted: &[Mocked], scope: ScopeId, order: usize) -> bool {
        let Self { files, reach } = self;
        let own = std::iter::successors(Some(scope), |&scope| files[0].parents[scope]).map(|scope| (0, scope));
        own.chain((1..files.len()).map(|file| (file, FILE_SCOPE))).any(|site| {
            reach.entry(site).or_insert_with(|| reachable(files, site)).iter().any(|&reached| {
                let mut starts = wanted.iter().filter_map(|mocked| files[reached.0].mocks[reached.1].get(mocked));
                starts.any(|&start| reached != (0, scope) || start <= order)
            })
        })
    }
}

/// A scope, and the fixtures and helpers that it uses, directly or not.
fn reachable(files: &[Effects], start: Site) -> Vec<Site> {
    let mut sites = vec![start];
    let mut next = 0;
    while let Some(&(file, scope)) = sites.get(next) {
        for name in files[file].uses[scope].iter().take(MAX_REACH) {
            let mut candidates = std::iter::once((file, scope)).chain((1..files.len()).map(|file| (file, FILE_SCOPE)));
            let found = candidates.find_map(|(file, from)| Some((file, files[file].definition(name, from)?)));
            sites.extend(found.filter(|site| sites.len() < MAX_REACH && !sites.contains(site)));
        }
        next += 1;
    }
    sites
}
