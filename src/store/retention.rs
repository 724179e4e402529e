//! Deletes old data. `docs/operations.md` lists the same periods. The audit trail is never deleted.

use sqlx::{PgPool, Result, query};

/// Returns how many rows were deleted or emptied.
pub async fn apply(db: &PgPool) -> Result<u64> {
    let rules = [
        // GitHub can redeliver a webhook for up to seven days, and the delivery's row is what makes that harmless.
        query!("DELETE FROM deliveries WHERE payload IS NULL AND received_at < now() - interval '8 days'"),
        query!(
            "DELETE FROM pushes
             WHERE received_at < now() - CASE WHEN counted THEN interval '30 days' ELSE interval '400 days' END"
        ),
        query!("DELETE FROM awaited_merges WHERE first_seen_at < now() - interval '1 day'"),
        query!("DELETE FROM logs WHERE written_at < now() - interval '30 days'"),
        // An applied plan was deleted with its apply's outcome. These are the plans that are old, that belong to a
        // finished change, or that a later plan replaced. If one of them is needed after all, the layer is planned again.
        query!(
            "DELETE FROM plans USING runs, changes WHERE runs.id = run_id AND changes.id = change_id
               AND NOT EXISTS (SELECT FROM runs AS apply WHERE apply.plan_id = run_id AND apply.state <> 'ended')
               AND (saved_at < now() - interval '30 days'
                    OR NOT active AND updated_at < now() - interval '1 day'
                    OR EXISTS (SELECT FROM runs AS later
                               WHERE (later.change_id, later.layer) = (runs.change_id, runs.layer) AND later.seq > runs.seq
                                 AND later.outcome ->> 'kind' = 'planned' AND later.ended_at < now() - interval '1 hour'))"
        ),
        query!(
            "UPDATE runs SET plan_text = NULL FROM changes WHERE changes.id = change_id
               AND plan_text IS NOT NULL AND NOT active AND ended_at < now() - interval '90 days'"
        ),
        query!(
            "DELETE FROM runs USING changes WHERE changes.id = change_id AND NOT active
               AND ended_at < now() - interval '400 days'
               AND NOT EXISTS (SELECT FROM runs AS apply WHERE apply.plan_id = runs.id)
               AND NOT EXISTS (SELECT FROM backups WHERE run_id = runs.id)
               AND NOT EXISTS (SELECT FROM plans WHERE run_id = runs.id)
               AND NOT EXISTS (SELECT FROM logs WHERE run_id = runs.id)"
        ),
        query!("DELETE FROM tasks WHERE wanted <= done AND wake_at IS NULL AND worker_id IS NULL"),
        query!("DELETE FROM workers WHERE alive_until < now() - interval '1 hour'"),
    ];
    let mut rows = 0;
    for rule in rules {
        rows += rule.execute(db).await?.rows_affected();
    }
    Ok(rows)
}
