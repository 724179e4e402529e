//! The logins that each installation's account has had. GitHub keeps the installation when the account is renamed.

use std::collections::BTreeMap;

use sqlx::{PgExecutor, Result, query};

use crate::common::ids::{InstallationId, Repo};

/// In lower case.
#[derive(Default)]
pub struct AccountNames(BTreeMap<InstallationId, Vec<String>>);

impl AccountNames {
    pub fn of(&self, installation: InstallationId) -> &[String] {
        self.0.get(&installation).map_or(&[], Vec::as_slice)
    }

    /// Fills in `account_names` for a repository that GitHub has named.
    pub fn complete(&self, repo: Repo) -> Repo {
        Repo { account_names: self.of(repo.installation_id).to_vec(), ..repo }
    }
}

pub async fn all(conn: impl PgExecutor<'_>) -> Result<AccountNames> {
    let rows =
        query!(r#"SELECT installation_id, array_agg(login ORDER BY login) AS "logins!" FROM account_names GROUP BY 1"#)
            .fetch_all(conn)
            .await?;
    Ok(AccountNames(rows.into_iter().map(|row| (InstallationId(row.installation_id), row.logins)).collect()))
}

/// Records the name that the repository's account has. Returns whether the name is new.
pub async fn record(conn: impl PgExecutor<'_>, repo: &Repo) -> Result<bool> {
    let insert = query!(
        "INSERT INTO account_names (installation_id, login) VALUES ($1, lower($2)) ON CONFLICT DO NOTHING",
        repo.installation_id.0,
        repo.account(),
    );
    Ok(insert.execute(conn).await?.rows_affected() > 0)
}
