//! The databases that the tests create. Their role has no right to, so each is made here, with the role as its owner.
//!
//! Names are the whole server's. One that is taken gets another there, and the gate sends logins to that.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use postgres_protocol::escape::{escape_identifier, escape_literal};
use sys::random;
use tokio::sync::Mutex;
use tokio_postgres::error::SqlState;

use super::connect::{execute, rows};
use super::extensions::Extension;
use super::{Copies, copy, reset};
use crate::mark::PREFIX;
use crate::trace::OrTrace;

/// Where frameworks log in to create and drop the others.
const MAINTENANCE: &str = "postgres";
const EMPTY_TEMPLATES: [&str; 2] = ["template0", "template1"];
const MOST_DATABASES: usize = 256;
const LONGEST_NAME: usize = 63;
const OWNER: &str = "SELECT pg_get_userbyid(datdba)::text FROM pg_database WHERE datname::text = $1";
#[rustfmt::skip]
const CREATION_OPTIONS: [&str; 9] = [
    "encoding", "locale", "lc_collate", "lc_ctype", "locale_provider", "icu_locale", "icu_rules", "builtin_locale",
    "strategy",
];
/// These would stand in the way of preparing the database.
const LATER_OPTIONS: [&str; 3] = ["allow_connections", "connection_limit", "is_template"];

pub enum Refusal {
    /// It concerns this database, which is not the tests'.
    Denied { database: String, activity: String },
    /// An error such as the server gives.
    Failed { code: String, text: String },
}

impl Refusal {
    fn failed(code: &SqlState, text: String) -> Self {
        Self::Failed { code: code.code().into(), text }
    }

    fn denied(deed: &str, database: &str) -> Self {
        Self::Denied { database: database.into(), activity: format!("{deed} the database {database}") }
    }

    /// In the server's words, which clients look for.
    fn absent(name: &str) -> Self {
        Self::failed(&SqlState::INVALID_CATALOG_NAME, format!("database \"{name}\" does not exist"))
    }
}

impl From<String> for Refusal {
    fn from(cause: String) -> Self {
        Self::failed(&SqlState::SYSTEM_ERROR, format!("contain-tests: {cause}"))
    }
}

impl From<tokio_postgres::Error> for Refusal {
    fn from(error: tokio_postgres::Error) -> Self {
        match error.as_db_error() {
            Some(refusal) => Self::failed(refusal.code(), refusal.message().into()),
            None => format!("cannot reach the server: {error}").into(),
        }
    }
}

enum Found {
    /// With its name on the server.
    Own(String),
    /// What other runs create counts as absent, so that runs can use the same names.
    Absent {
        is_taken: bool,
    },
    Foreign,
}

impl Found {
    fn or_refuse(self, name: &str, deed: &str) -> Result<String, Refusal> {
        match self {
            Self::Own(real) => Ok(real),
            Self::Absent { .. } => Err(Refusal::absent(name)),
            Self::Foreign => Err(Refusal::denied(deed, name)),
        }
    }
}

pub struct OwnDatabases {
    copies: Rc<Copies>,
    shared: String,
    /// Those of the shared database that the role could not create by itself.
    extensions: Vec<Extension>,
    is_reset: bool,
    /// The tests' names for those that are complete, and the server's.
    names: RefCell<HashMap<String, String>>,
    one_at_a_time: Mutex<()>,
    has_made_any: Cell<bool>,
}

impl OwnDatabases {
    pub(super) fn new(copies: Rc<Copies>, shared: &str, extensions: Vec<Extension>, is_reset: bool) -> Self {
        let names = HashMap::from([(copies.mark.name(), copies.mark.name())]).into();
        let (one_at_a_time, has_made_any) = Default::default();
        Self { copies, shared: shared.into(), extensions, is_reset, names, one_at_a_time, has_made_any }
    }

    pub(super) fn escaped_a_reset(&self) -> bool {
        self.is_reset && self.has_made_any.get()
    }

    pub fn has_superuser_routines(&self) -> bool {
        self.copies.is_superuser
    }

    /// The database on the server that a login to `name` goes to.
    pub async fn login(&self, name: &str) -> Result<String, Refusal> {
        if name == MAINTENANCE {
            return Ok(self.copies.mark.name());
        }
        match self.find(shorten(name)).await? {
            // The server lists the name, so a framework that looks there first has not created it.
            Found::Absent { is_taken: true } => {
                let created = self.create(name, &[], "").await;
                // Another login may have been quicker.
                self.own(name, "log in to").await.map_err(|refusal| created.err().unwrap_or(refusal))
            }
            found => found.or_refuse(name, "log in to"),
        }
    }

    /// An `ALTER DATABASE` that the role can run by itself.
    pub async fn alteration(&self, name: &str, rest: &str) -> Result<String, Refusal> {
        Ok(format!("ALTER DATABASE {} {rest}", escape_identifier(&self.own(name, "alter").await?)))
    }

    async fn own(&self, name: &str, deed: &str) -> Result<String, Refusal> {
        self.find(shorten(name)).await?.or_refuse(name, deed)
    }

    async fn find(&self, name: &str) -> Result<Found, Refusal> {
        let known = self.names.borrow().get(name).cloned();
        let real = known.as_deref().unwrap_or(name);
        if (known.is_some() || real != self.copies.mark.name()) && self.is_copy(real) {
            return Ok(Found::Own(real.into()));
        }
        // Asked each time, since a database can be dropped behind our back, and another made under its name.
        let owner = rows::<1>(&self.copies.lock_holder, OWNER, &[&real], "look up a database").await?.concat().pop();
        let is_another_runs = name.starts_with(PREFIX) && !name.starts_with(&self.copies.mark.name());
        Ok(match owner {
            Some(owner) if known.is_some() && owner == self.copies.role.name => Found::Own(real.into()),
            _ if is_another_runs || self.is_reserved(name) => Found::Foreign,
            Some(owner) if !owner.starts_with(PREFIX) => Found::Foreign,
            _ => Found::Absent { is_taken: owner.is_some() || real != name },
        })
    }

    fn is_copy(&self, real: &str) -> bool {
        real == self.copies.mark.name() || self.copies.further.borrow().iter().any(|copy| copy == real)
    }

    fn is_reserved(&self, name: &str) -> bool {
        name == self.shared || name == MAINTENANCE || EMPTY_TEMPLATES.contains(&name)
    }

    /// `session` is the server's name for the database in which the statement was given.
    pub async fn create(&self, name: &str, options: &[(String, String)], session: &str) -> Result<(), Refusal> {
        let (_turn, name) = (self.one_at_a_time.lock().await, shorten(name));
        let Options { template, creation, later } = Options::sort(options)?;
        let template = match template {
            Some(template) => Some(self.own(template, "copy").await?),
            None => None,
        };
        let alias = || self.copies.mark.name_with(&random::hex::<8>());
        let mut real = match self.find(name).await? {
            Found::Absent { is_taken: false } => name.to_owned(),
            Found::Absent { .. } | Found::Foreign if !self.is_reserved(name) => alias(),
            _ => {
                let text = format!("database \"{name}\" already exists");
                return Err(Refusal::failed(&SqlState::DUPLICATE_DATABASE, text));
            }
        };
        if self.names.borrow().len() > MOST_DATABASES {
            let text = format!("contain-tests: the tests may have {MOST_DATABASES} databases at once; drop some");
            return Err(Refusal::failed(&SqlState::CONFIGURATION_LIMIT_EXCEEDED, text));
        }
        // The server clones no database that is in use, and every login to `postgres` uses the copy.
        let busy = template.as_deref().filter(|template| self.is_copy(template) || *template == session);
        let source = match busy {
            Some(busy) => Some((busy, self.copies.server.login(&self.copies.role, busy).await?)),
            None => None,
        };
        let clauses = match &source {
            Some((_, client)) => copy::clauses_like(client).await?,
            None => format!("TEMPLATE {} {creation}", escape_identifier(template.as_deref().unwrap_or("template0"))),
        };
        if let Err(error) = self.copies.create_database(&real, &clauses).await {
            // Another run may have been quicker.
            if ![Some(&SqlState::DUPLICATE_DATABASE), Some(&SqlState::UNIQUE_VIOLATION)].contains(&error.code()) {
                return Err(error.into());
            }
            real = alias();
            self.copies.create_database(&real, &clauses).await?;
        }
        let (admin, quoted) = (&self.copies.lock_holder, escape_identifier(&real));
        let prepared = async {
            self.copies.close_to_others(&real).await?;
            match (&source, &template) {
                (Some((from, client)), _) => {
                    let (options, setup) = if self.is_reset { reset::IN_A_FURTHER_COPY } else { (&[][..], "") };
                    self.copies.fill(&real, client, self.copies.login(from), options, setup).await?;
                }
                (None, Some(_)) => {}
                (None, None) => drop(self.copies.furnish(&real, &self.extensions).await?),
            }
            execute(admin, &format!("ALTER DATABASE {quoted} {later}"), "set the database's options").await
        };
        if let Err(cause) = prepared.await {
            self.drop_as_role(&real, true).await.map_err(|_| "refused").or_trace("drop a half-made database");
            return Err(cause.into());
        }
        self.has_made_any.set(true);
        self.names.borrow_mut().insert(name.into(), real);
        Ok(())
    }

    /// `login` is the name to which the statement's session logged in.
    pub async fn remove(&self, name: &str, if_exists: bool, force: bool, login: &str) -> Result<(), Refusal> {
        let (_turn, name) = (self.one_at_a_time.lock().await, shorten(name));
        match self.find(name).await? {
            Found::Foreign => return Err(Refusal::denied("drop", name)),
            Found::Absent { .. } if if_exists => {}
            Found::Absent { .. } => return Err(Refusal::absent(name)),
            Found::Own(_) if name == shorten(login) => {
                let text = "cannot drop the currently open database".into();
                return Err(Refusal::failed(&SqlState::OBJECT_IN_USE, text));
            }
            Found::Own(real) if self.is_copy(&real) && self.is_reset => {
                let text = "contain-tests: the copy cannot be dropped under --database-reset test".into();
                return Err(Refusal::failed(&SqlState::OBJECT_IN_USE, text));
            }
            // It stays on the server, for the logins to `postgres`.
            Found::Own(real) if self.is_copy(&real) => {}
            Found::Own(real) => self.drop_as_role(&real, force).await?,
        }
        self.names.borrow_mut().remove(name);
        Ok(())
    }

    /// So that the server itself refuses whatever is not the role's.
    async fn drop_as_role(&self, real: &str, force: bool) -> Result<(), Refusal> {
        let client = self.copies.server.login(&self.copies.role, &self.copies.mark.name()).await?;
        let drop = format!("DROP DATABASE {}", escape_identifier(real));
        // FORCE fails at once on a session that the role may not end, such as autovacuum's. A plain drop waits.
        if !force || client.batch_execute(&format!("{drop} WITH (FORCE)")).await.or_trace("drop by force").is_none() {
            client.batch_execute(&drop).await?;
        }
        Ok(())
    }
}

/// Those of `CREATE DATABASE`, as clauses.
#[derive(Default)]
struct Options<'a> {
    /// Absent for an empty database.
    template: Option<&'a str>,
    creation: String,
    later: String,
}

impl<'a> Options<'a> {
    fn sort(options: &'a [(String, String)]) -> Result<Self, Refusal> {
        let mut sorted = Self::default();
        for (option, value) in options {
            let literal = value.parse::<i32>().map_or_else(|_| escape_literal(value), |number| number.to_string());
            match (option.as_str(), value.as_str()) {
                ("template", name) => sorted.template = Some(name).filter(|name| !EMPTY_TEMPLATES.contains(name)),
                // The run's role stands in for every account.
                ("owner", _) | ("tablespace", "pg_default") => {}
                (known, _) if CREATION_OPTIONS.contains(&known) => sorted.creation += &format!(" {known} {literal}"),
                (known, _) if LATER_OPTIONS.contains(&known) => sorted.later += &format!(" {known} {literal}"),
                _ => {
                    let text = format!("contain-tests: the tests cannot create a database with the option {option}");
                    return Err(Refusal::failed(&SqlState::FEATURE_NOT_SUPPORTED, text));
                }
            }
        }
        Ok(sorted)
    }
}

/// As the server does.
fn shorten(name: &str) -> &str {
    &name[..name.floor_char_boundary(LONGEST_NAME)]
}
