//! PostgreSQL: a role for the run, with a copy of its own or the right to read the shared database.

mod connect;
mod copy;
mod extensions;
mod own;
mod programs;
mod read_only;
mod reset;
mod settings;
mod sweep;
mod timescale;
mod tls;
mod whereabouts;

use std::rc::Rc;

use policy::{DatabaseMode, DatabaseReset};
use postgres_protocol::escape::escape_literal;
use tokio_postgres::Client;

use super::mark::{self, Mark};
use super::{Request, Url};
pub use connect::{Account, Server};
use connect::{Step, execute};
pub use copy::Copies;
use extensions::Extension;
pub use own::{OwnDatabases, Refusal};
use settings::Settings;

use crate::trace::OrTrace;
pub use tls::unverified_tls;
pub use whereabouts::Whereabouts;

/// The first that can drop a database which is in use.
const OLDEST_VERSION: i32 = 13;
/// The first that can let a role change a superuser's setting.
const GRANTS_SETTINGS: i32 = 15;

pub struct Lease {
    pub server: Rc<Server>,
    /// The run's own.
    pub role: Account,
    /// The first copy, or in read-only mode the shared database.
    pub database: String,
    /// Absent in read-only mode.
    pub copies: Option<Rc<Copies>>,
    own: Option<Rc<OwnDatabases>>,
    url: Url,
    mark: Mark,
    /// Holds the lock that tells other runs that this one lives.
    lock_holder: Rc<Client>,
}

impl Lease {
    pub async fn open(url: &Url, request: &Request<'_>) -> Result<Self, String> {
        let (server, mark) = (Rc::new(Server::new(url)?), Mark::random());
        if url.parameter(&["channel_binding", "channelbinding"]) == Some("require") {
            let variable = &request.database.variable;
            request
                .warn(format!("channel_binding in {variable} is not applied; sslmode=verify-full proves the server."));
        }
        let shared = request.unless_cancelled(server.admin(&url.database)).await?;
        let lock_holder = Rc::new(request.unless_cancelled(server.admin_elsewhere(&url.database)).await?);
        let role = Account { name: mark.name(), password: Some(mark::password()) };
        let mut lease = Self {
            server,
            role,
            database: url.database.clone(),
            copies: None,
            own: None,
            url: whereabouts::without_encryption(url),
            mark,
            lock_holder,
        };
        match request.unless_cancelled(lease.prepare(shared, request)).await {
            Ok(()) => Ok(lease),
            Err(cause) => Err(match lease.close().await {
                Ok(()) => cause,
                Err(more) => format!("{cause}; and {more}"),
            }),
        }
    }

    async fn prepare(&mut self, shared: Client, request: &Request<'_>) -> Result<(), String> {
        let is_copy = request.database.mode == DatabaseMode::Copy;
        let rights = Rights::of(&shared).await?;
        rights.check(&self.server.account.name, is_copy)?;
        let programs = match is_copy {
            true => Some(programs::Programs::find(rights.version, request).await?),
            false => None,
        };
        execute(&self.lock_holder, &format!("SELECT pg_advisory_lock({})", self.mark.lock()), "take the run's lock")
            .await?;
        sweep::dead_runs(&self.server, &self.lock_holder, request).await?;
        self.create_role(&rights, is_copy).await?;
        let settings = Settings::of(&shared).await?;
        let left_out = match programs {
            Some(programs) => {
                let mut extensions = Extension::all_in(&shared).await?;
                let is_reset = request.database.reset == DatabaseReset::Test;
                if is_reset && extensions.iter().any(Extension::is_timescale) {
                    return Err(timescale::NO_RESET.into());
                }
                extensions.retain(|extension| extension.needs_superuser);
                let copies = Rc::new(Copies::new(self, programs, settings, rights.is_superuser));
                let left_out = copies.first(&shared, &self.url.database).await?;
                self.own = Some(OwnDatabases::new(copies.clone(), &self.url.database, extensions, is_reset).into());
                (self.database, self.copies) = (self.mark.name(), Some(copies));
                left_out
            }
            None => {
                read_only::grant(&shared, &self.role.name, request).await?;
                let left_out = settings.apply(&self.lock_holder, &self.role.name, &self.database).await;
                self.server.login(&self.role, &self.database).await?;
                left_out
            }
        };
        if !left_out.is_empty() {
            let variable = &request.database.variable;
            request.warn(format!("Left out of the tests' database for {variable}: {}.", some_of(&left_out)));
        }
        Ok(())
    }

    /// One transaction, so that the role never exists without its mark.
    async fn create_role(&self, rights: &Rights, is_copy: bool) -> Result<(), String> {
        let (name, comment) = (&self.role.name, self.mark.comment());
        // A verifier, since the server may log the statement.
        let password = self.role.password.as_deref().unwrap_or_default();
        let verifier = escape_literal(&postgres_protocol::password::scram_sha_256(password.as_bytes()));
        // The tests see the rows that the real account sees.
        let rows = if rights.is_superuser { "BYPASSRLS" } else { "" };
        let mut script =
            format!("CREATE ROLE {name} LOGIN {rows} PASSWORD {verifier}; COMMENT ON ROLE {name} IS '{comment}';");
        if !rights.is_superuser {
            script += &format!("GRANT {name} TO CURRENT_USER");
        } else if is_copy && rights.version >= GRANTS_SETTINGS {
            // Helpers that empty tables turn off foreign keys with it. It acts only on what the role may write anyway.
            script += &format!("{} GRANT SET ON PARAMETER session_replication_role TO {name}", sweep::ONE_AT_A_TIME);
        }
        execute(&self.lock_holder, &script, "create the run's role").await
    }

    pub fn url(&self) -> String {
        self.url.rewrite(&self.role.name, self.role.password.as_deref().unwrap_or_default(), &self.database)
    }

    /// Whether the tests worked in a database that `--database-reset test` does not cover.
    pub fn escaped_a_reset(&self) -> bool {
        self.own.as_ref().is_some_and(|own| own.escaped_a_reset())
    }

    pub async fn close(self) -> Result<(), String> {
        let dropped = sweep::drop_run(&self.server, &self.lock_holder, self.mark).await;
        if dropped.is_err() && self.lock_holder.simple_query("").await.or_trace("use the first connection").is_none() {
            let lock_holder = self.server.admin_elsewhere(&self.url.database).await?;
            return sweep::drop_run(&self.server, &lock_holder, self.mark).await;
        }
        dropped
    }
}

/// What the URL's account may do, and on which major version.
struct Rights {
    version: i32,
    is_superuser: bool,
    creates_roles: bool,
    creates_databases: bool,
}

impl Rights {
    async fn of(client: &Client) -> Result<Self, String> {
        let query = "SELECT current_setting('server_version_num')::int / 10000, rolsuper, rolcreaterole, rolcreatedb
                     FROM pg_roles WHERE rolname = current_user";
        let row = client.query_one(query, &[]).await.step("read the account's rights")?;
        let read = || {
            Ok(Self {
                version: row.try_get(0)?,
                is_superuser: row.try_get(1)?,
                creates_roles: row.try_get(2)?,
                creates_databases: row.try_get(3)?,
            })
        };
        read().step("read the account's rights")
    }

    fn check(&self, user: &str, is_copy: bool) -> Result<(), String> {
        if self.version < OLDEST_VERSION {
            return Err(format!(
                "the server runs PostgreSQL {}, and {OLDEST_VERSION} is the oldest supported",
                self.version
            ));
        }
        let needs = [("CREATEROLE", !self.creates_roles), ("CREATEDB", is_copy && !self.creates_databases)];
        let missing: Vec<_> = needs.iter().filter(|(_, is_missing)| *is_missing).map(|(right, _)| *right).collect();
        if self.is_superuser || missing.is_empty() {
            return Ok(());
        }
        Err(format!("the role {user} lacks rights; run ALTER ROLE {user} {}, or name another", missing.join(" ")))
    }
}

/// A list that fits in a message.
fn some_of(items: &[String]) -> String {
    const SHOWN: usize = 8;
    let shown = items[..items.len().min(SHOWN)].join("; ");
    if items.len() > SHOWN { format!("{shown}; and {} more", items.len() - SHOWN) } else { shown }
}
