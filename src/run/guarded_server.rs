//! Shows the gateway a PostgreSQL server that it must guard.

use std::net::SocketAddr;

use database::postgres::{self, Whereabouts};
use futures_util::TryFutureExt;
use futures_util::future::LocalBoxFuture;
use policy::Target;
use wire::postgres_session::Statement;

use crate::gateway::{GuardedServer, OwnDatabases, Refusal, UpstreamTls};

pub struct Guarded {
    pub variable: String,
    pub place: Whereabouts,
}

impl GuardedServer for Guarded {
    fn variable(&self) -> &str {
        &self.variable
    }

    fn target(&self) -> Option<&Target> {
        self.place.target.as_ref()
    }

    fn addresses(&self) -> &[SocketAddr] {
        &self.place.addresses
    }

    fn tls(&self) -> Option<UpstreamTls> {
        let tls = self.place.server.tls.as_ref()?;
        Some(UpstreamTls { config: tls.config.clone(), name: tls.name.clone(), is_required: tls.is_required })
    }

    fn login(&self) -> (&str, &str) {
        (&self.place.role, &self.place.database)
    }

    fn own_databases(&self) -> Option<&dyn OwnDatabases> {
        self.place.own.as_deref().map(|own| own as &dyn OwnDatabases)
    }

    fn answers_at(&self, address: SocketAddr) -> LocalBoxFuture<'_, Option<bool>> {
        Box::pin(self.place.answers_at(address))
    }
}

impl OwnDatabases for postgres::OwnDatabases {
    fn admit<'a>(&'a self, name: &'a str) -> LocalBoxFuture<'a, Result<String, Refusal>> {
        Box::pin(self.login(name).map_err(for_the_gate))
    }

    fn stands_in_for_superuser(&self) -> bool {
        self.has_superuser_routines()
    }

    fn carry_out<'a>(
        &'a self,
        statement: &'a Statement,
        [asked, given]: &'a [String; 2],
    ) -> LocalBoxFuture<'a, Result<Option<String>, Refusal>> {
        let outcome = async move {
            match statement {
                Statement::Create { name, options } => self.create(name, options, given).await.map(|()| None),
                Statement::Drop { name, if_exists, force } => {
                    self.remove(name, *if_exists, *force, asked).await.map(|()| None)
                }
                Statement::Alter { name, rest } => self.alteration(name, rest).await.map(Some),
            }
        };
        Box::pin(outcome.map_err(for_the_gate))
    }
}

fn for_the_gate(refusal: postgres::Refusal) -> Refusal {
    match refusal {
        postgres::Refusal::Denied { database, activity } => Refusal::Denied { subject: database, activity },
        postgres::Refusal::Failed { code, text } => Refusal::Failed { code, text },
    }
}
