-- GitHub keeps checks by commit, so pull requests with the same head have to know of each other.

ALTER TABLE changes ADD shown_commit text GENERATED ALWAYS AS (report ->> 'commit') STORED;

-- The newest run that another change has left behind on that commit. GitHub counts only the newest of all.
ALTER TABLE check_runs ADD left_behind bigint;
