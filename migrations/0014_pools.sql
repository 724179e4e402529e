-- Pools of runners, which take runs in place of the workers.

-- A runner has a lease as a worker does. Both columns are null for a worker.
ALTER TABLE workers ADD pool text, ADD description text;

-- The pool that takes the run. Null stands for the workers.
ALTER TABLE runs ADD pool text;
-- What keeps a queued run's Kubernetes Job from starting, or ended its last one.
ALTER TABLE runs ADD delayed_by text;
CREATE INDEX runs_in_pools ON runs (pool) WHERE pool IS NOT NULL AND state <> 'ended';

-- An apply that was given up as interrupted may still be running, and can be cancelled.
CREATE INDEX interrupted_runs_to_stop ON runs (worker_id) WHERE stop_wanted AND outcome ->> 'kind' = 'interrupted';
