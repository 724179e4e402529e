-- An apply's outcome is stored before its state backup is taken, and its log goes on until then.

ALTER TABLE runs ADD backing_up boolean NOT NULL DEFAULT false;
