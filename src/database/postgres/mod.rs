//! PostgreSQL. The next commit fills this in, with:
//! `Lease { pub server: Server, pub role: String, pub password: String, pub database: String, .. }`,
//! `server.target()`, `server.stream().await` (TCP, then TLS as sslmode asks; ready for a startup message),
//! `server.admin(database).await -> Client`, `server.login(role, password, database).await -> Client`,
//! `lease.copies: Rc<Copies>` with `copies.another().await -> Result<String, String>` (a further seeded copy's name).

use super::{Request, Url};

pub struct Lease(String);

impl Lease {
    pub async fn open(_: &Url, _: &Request<'_>) -> Result<Self, String> {
        Err("PostgreSQL is not supported yet".into())
    }

    pub fn url(&self) -> String {
        self.0.clone()
    }

    pub async fn close(self) -> Result<(), String> {
        Ok(())
    }
}
