//! Makes copies by dump and restore: cloning a template fails while the application is connected, and stalls it.
//!
//! The run's role does the restoring. So it owns every object, and nothing in a dump runs with more than its rights.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::rc::Rc;

use postgres_protocol::escape::escape_identifier;
use tokio_postgres::Client;

use super::connect::{Account, Server, Step, execute, rows};
use super::extensions::{self, Extension};
use super::programs::{Login, Programs};
use super::settings::Settings;
use super::{Lease, timescale};
use crate::mark::Mark;
use crate::trace::OrTrace;

/// The clauses that give a new database the present one's encoding and locale. The columns vary by version.
const LOCALE: &str = "
    SELECT format('TEMPLATE template0 ENCODING %L LC_COLLATE %L LC_CTYPE %L',
            pg_encoding_to_char(encoding), datcollate, datctype)
        || CASE j->>'datlocprovider'
            WHEN 'i' THEN format(' LOCALE_PROVIDER icu ICU_LOCALE %L', coalesce(j->>'datlocale', j->>'daticulocale'))
            WHEN 'b' THEN format(' LOCALE_PROVIDER builtin BUILTIN_LOCALE %L', j->>'datlocale')
            ELSE '' END
        || coalesce(' ICU_RULES ' || quote_literal(j->>'daticurules'), '')
    FROM pg_database d, to_jsonb(d) j WHERE datname = current_database()";

/// What leads out of the database or needs a superuser, and all that depends on it. Only the main objects are named.
const LEFT_OUT: &str = "
    WITH RECURSIVE root(class, id) AS (
        SELECT tableoid, oid FROM pg_foreign_data_wrapper UNION ALL SELECT tableoid, oid FROM pg_foreign_server
        UNION ALL SELECT tableoid, oid FROM pg_event_trigger
        UNION ALL SELECT p.tableoid, p.oid FROM pg_proc p JOIN pg_language l ON l.oid = prolang
        WHERE p.oid >= 16384 AND NOT lanpltrusted AND prokind <> 'a'
    ), gone(class, id) AS (
        SELECT * FROM root
        WHERE NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid) = (class, id) AND deptype IN ('e', 'i'))
        UNION SELECT next.* FROM gone, LATERAL (
            SELECT classid, objid FROM pg_depend WHERE (refclassid, refobjid, objsubid) = (class, id, 0)
            UNION ALL SELECT 'pg_class'::regclass, ev_class FROM pg_rewrite
            WHERE (tableoid, oid) = (class, id) AND rulename = '_RETURN') next)
    SELECT id::text, CASE WHEN class::regclass::text IN ('pg_type', 'pg_rewrite', 'pg_user_mapping') THEN ''
        ELSE coalesce(pg_describe_object(class, id, 0), '') END
    FROM gone ORDER BY id";

/// Makes the run's copies. Its role owns them, which is how they are found and dropped.
pub struct Copies {
    pub server: Rc<Server>,
    pub role: Account,
    pub programs: Programs,
    /// Those after the first that are complete.
    pub further: RefCell<Vec<String>>,
    pub(super) lock_holder: Rc<Client>,
    /// Whether the URL's account is one.
    pub(super) is_superuser: bool,
    settings: Settings,
    pub(super) mark: Mark,
    made: Cell<usize>,
}

impl Copies {
    pub(super) fn new(lease: &Lease, programs: Programs, settings: Settings, is_superuser: bool) -> Self {
        let (server, role, lock_holder) = (lease.server.clone(), lease.role.clone(), lease.lock_holder.clone());
        Self {
            server,
            role,
            programs,
            lock_holder,
            is_superuser,
            settings,
            mark: lease.mark,
            made: Cell::new(0),
            further: RefCell::default(),
        }
    }

    /// Copies the shared database under the run's own name. Returns what was left out.
    pub(super) async fn first(&self, shared: &Client, database: &str) -> Result<Vec<String>, String> {
        let from = Login { server: &self.server, account: &self.server.account, database };
        self.make(&self.mark.name(), shared, from, &[], "").await
    }

    /// Copies one of the run's copies as it is now, with the role's rights alone. Returns the new one's name.
    /// The administrator runs `setup` in it while it is still empty.
    pub async fn another(&self, of: &str, dump_options: &[&str], setup: &str) -> Result<String, String> {
        self.made.set(self.made.get() + 1);
        let name = self.mark.name_with(&self.made.get().to_string());
        let source = self.server.login(&self.role, of).await?;
        self.make(&name, &source, self.login(of), dump_options, setup).await?;
        self.further.borrow_mut().push(name.clone());
        Ok(name)
    }

    pub fn login<'a>(&'a self, database: &'a str) -> Login<'a> {
        Login { server: &self.server, account: &self.role, database }
    }

    async fn make(
        &self,
        name: &str,
        source: &Client,
        from: Login<'_>,
        options: &[&str],
        setup: &str,
    ) -> Result<Vec<String>, String> {
        self.create_database(name, &clauses_like(source).await?).await.step("create the copy")?;
        self.close_to_others(name).await?;
        self.fill(name, source, from, options, setup).await
    }

    /// On the connection that holds the lock, so that no clean-up can overtake it.
    pub(super) async fn create_database(&self, name: &str, clauses: &str) -> Result<(), tokio_postgres::Error> {
        let (name, role) = (escape_identifier(name), &self.role.name);
        self.lock_holder.batch_execute(&format!("CREATE DATABASE {name} OWNER {role} {clauses}")).await
    }

    pub(super) async fn close_to_others(&self, name: &str) -> Result<(), String> {
        let (name, comment) = (escape_identifier(name), self.mark.comment());
        let close = format!("REVOKE ALL ON DATABASE {name} FROM PUBLIC; COMMENT ON DATABASE {name} IS '{comment}'");
        execute(&self.lock_holder, &close, "close the database to other roles").await
    }

    /// Readies an empty database for the role. Returns the administrator's connection to it.
    pub(super) async fn furnish(&self, name: &str, extensions: &[Extension]) -> Result<Client, String> {
        let (admin, role) = (self.server.admin(name).await?, &self.role.name);
        // Before version 15 only a superuser can do this, and there everyone may create in `public` anyway.
        admin
            .batch_execute(&format!("ALTER SCHEMA public OWNER TO {role}"))
            .await
            .or_trace("hand over the schema public");
        if self.is_superuser {
            execute(&admin, include_str!("superuser.sql"), "create the routines for fixtures").await?;
        }
        extensions::create(&admin, role, extensions).await.map(|()| admin)
    }

    /// Copies `source` into an empty database. Returns what was left out.
    pub(super) async fn fill(
        &self,
        name: &str,
        source: &Client,
        from: Login<'_>,
        options: &[&str],
        setup: &str,
    ) -> Result<Vec<String>, String> {
        let (extensions, role) = (Extension::all_in(source).await?, &self.role.name);
        let timescale = extensions.iter().find(|extension| extension.is_timescale());
        if timescale.is_some() && from.account.name == *role {
            return Err(timescale::ONLY_THE_SHARED_ONE.into());
        }
        let (archive, admin) = tokio::try_join!(self.programs.dump(from, options), self.furnish(name, &extensions))?;
        execute(&admin, setup, "prepare the copy").await?;
        let mut skipped: HashSet<_> =
            extensions.iter().flat_map(|it| [it.oid.clone(), it.schema_oid.clone()]).collect();
        let mut left_out = Vec::new();
        for [oid, description] in rows(source, LEFT_OUT, &[], "list foreign objects").await? {
            skipped.insert(oid);
            left_out.extend(Some(description).filter(|text| !text.is_empty()));
        }
        let restore = self.programs.restore(&archive, self.login(name), |oid| !skipped.contains(oid));
        match timescale {
            Some(extension) => timescale::around(restore, &admin, extension, role).await?,
            None => restore.await?,
        }
        left_out.extend(self.settings.apply(&self.lock_holder, role, name).await);
        Ok(left_out)
    }
}

pub(super) async fn clauses_like(source: &Client) -> Result<String, String> {
    Ok(rows::<1>(source, LOCALE, &[], "read the database's locale").await?.concat().concat())
}
