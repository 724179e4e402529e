-- Previews, fair shares of the slots, and a survey that fetches only the repositories that have changed.

-- The summary of a running plan's preview. The preview's text is in `plan_text` until the plan ends.
ALTER TABLE runs ADD preview jsonb;

-- When each repository and each change last got a slot. Unlike `started_at`, it stays when a run goes back to the queue.
ALTER TABLE runs ADD claimed_at timestamptz;
CREATE INDEX runs_claimed_in_repo ON runs (repo_id, claimed_at);
CREATE INDEX runs_claimed_in_change ON runs (change_id, claimed_at);
DROP INDEX runs_by_change;

-- A hash of how GitHub listed the repository when the survey last had it fetched, and of the rules that it was read by.
ALTER TABLE repos ADD surveyed text;
