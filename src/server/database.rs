//! Opens the database and loads the encryption keys, for the server and for commands alike.

use std::{convert::Infallible, fs::DirBuilder, os::unix::fs::DirBuilderExt, time::Duration};

use anyhow::{Context, anyhow, bail};
use backon::{ConstantBuilder, Retryable};
use secrecy::ExposeSecret;
use sqlx::{PgPool, postgres::PgConnectOptions};

use super::postgres::PrivatePostgres;
use crate::{
    common::secrets::{self, Keyring},
    settings::Storage,
    store,
};

const PRIVATE_FOLDER: &str = "postgres";
const KEY_FILE: &str = "encryption.key";
/// The `lease` of [`Database::open_with_lease`] for a command-line command, which is no worker and so has none of its
/// own.
const COMMAND_LEASE: Duration = Duration::from_secs(60);
const WATCH_EVERY: Duration = Duration::from_secs(2);

pub struct Database {
    pub pool: PgPool,
    pub keyring: Keyring,
    /// The key for the fingerprints of plans. It is stored in the database, so it survives a rotation of the keyring.
    pub fingerprint_key: Vec<u8>,
    /// The private PostgreSQL, if `DATABASE_URL` is not set. It stops when the last process that uses it drops this
    /// value.
    private: Option<PrivatePostgres>,
}

impl Database {
    /// Whether there is a database already, so that `open` would not create an empty one.
    pub fn exists(storage: &Storage) -> bool {
        storage.database_url.get().is_some() || storage.data_dir.path.join(PRIVATE_FOLDER).exists()
    }

    /// Refuses to create a database. A new, empty one would say that there is no backup or no such resource, just when
    /// someone needs the true answer.
    pub async fn open_existing(storage: &Storage) -> anyhow::Result<Self> {
        if !Self::exists(storage) {
            let folder = storage.data_dir.path.display();
            bail!("there is no database in {folder}; set DATABASE_URL or TERRACE_DATA_DIR as for the server");
        }
        Self::open(storage).await
    }

    /// Connects to `DATABASE_URL`, or to the private PostgreSQL, which is started if need be.
    pub async fn open(storage: &Storage) -> anyhow::Result<Self> {
        Self::open_with_lease(storage, COMMAND_LEASE).await
    }

    /// Like `open`, with `lease` deciding how long a transaction may be idle. Both also migrate the database.
    pub async fn open_with_lease(storage: &Storage, lease: Duration) -> anyhow::Result<Self> {
        let given = storage.encryption_key.get().map(|keys| keys.expose_secret().parse::<Keyring>());
        let given = given.transpose().map_err(|why| anyhow!("TERRACE_ENCRYPTION_KEY is not valid: {why}"))?;
        let data_dir = &storage.data_dir.path;
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(data_dir)
            .with_context(|| format!("cannot create TERRACE_DATA_DIR, {}", data_dir.display()))?;

        let (options, private) = match storage.database_url.get() {
            Some(url) => (parse(url.expose_secret())?, None),
            None => {
                let private = PrivatePostgres::start(&data_dir.join(PRIVATE_FOLDER))
                    .await
                    .context("DATABASE_URL is not set, and a private PostgreSQL cannot be started")?;
                (private.options(), Some(private))
            }
        };
        // A database that was started together with this process needs a moment. The code 57P03 is PostgreSQL's "cannot
        // connect now".
        let conn = (|| store::connect::single(&options))
            .retry(ConstantBuilder::new().with_max_times(5))
            .when(|error| error.as_database_error().is_none_or(|error| error.code().as_deref() == Some("57P03")))
            .await
            .map_err(|error| anyhow!("cannot connect to DATABASE_URL: {error}"))?;
        store::connect::migrate(conn).await.context("cannot migrate the database of DATABASE_URL")?;
        let pool = store::connect::pool(options, lease);

        let keyring = match given {
            Some(keyring) => keyring,
            None => {
                let file = data_dir.join(KEY_FILE);
                if store::secrets::any(&pool).await? && !file.exists() {
                    bail!(
                        "the database holds encrypted data: set TERRACE_ENCRYPTION_KEY, or restore {}",
                        file.display()
                    );
                }
                secrets::read_or_create(&file)?
                    .parse()
                    .map_err(|why| anyhow!("{} is not valid: {why}", file.display()))?
            }
        };
        let make = || Ok(secrets::random().to_vec());
        let fingerprint_key = store::secrets::get_or_create(&pool, &keyring, "fingerprint key", make).await?;
        Ok(Self { pool, keyring, fingerprint_key, private })
    }

    /// Starts the private PostgreSQL again whenever it has died, since nothing else would. Never returns.
    pub async fn keep_running(&mut self) -> Infallible {
        let Some(private) = &mut self.private else { return std::future::pending().await };
        loop {
            tokio::time::sleep(WATCH_EVERY).await;
            if !private.is_running() {
                tracing::warn!("the private PostgreSQL has died, and is started again");
                match private.restart().await {
                    Ok(()) => self.pool.set_connect_options(private.options()),
                    Err(error) => tracing::error!("the private PostgreSQL cannot be started: {error:#}"),
                }
            }
        }
    }
}

fn parse(url: &str) -> anyhow::Result<PgConnectOptions> {
    let options = url.parse::<PgConnectOptions>().ok().filter(|_| url.starts_with("postgres"));
    let options = options.context("DATABASE_URL is not a URL such as postgres://user:password@host/database")?;
    Ok(options.application_name("terrace"))
}
