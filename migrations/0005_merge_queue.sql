-- When the merge queue made `queue_commit`, so that the late webhook of an older group cannot replace it.
ALTER TABLE changes ADD COLUMN queued_at timestamptz;
