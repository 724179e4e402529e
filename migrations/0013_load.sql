-- Previews, fair shares of the slots, and a survey that fetches only the repositories that have changed.

-- The summary of a running plan's preview. The preview's text is in `plan_text` until the plan ends.
ALTER TABLE runs ADD preview jsonb;

-- When each repository and each change last got a slot.
CREATE INDEX runs_started_in_repo ON runs (repo_id, started_at);
CREATE INDEX runs_started_in_change ON runs (change_id, started_at);
DROP INDEX runs_by_change;

-- A hash of how GitHub listed the repository when the survey last had it fetched, and of the rules that it was read by.
ALTER TABLE repos ADD surveyed text;
