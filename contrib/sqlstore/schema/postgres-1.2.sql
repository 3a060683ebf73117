-- Calls queue behind a wait for a table, so a long report must not prolong it.
SET LOCAL lock_timeout = '200ms';
ALTER TABLE llmsched_usage ADD COLUMN user_name text NOT NULL DEFAULT '';
ALTER TABLE llmsched_usage ADD COLUMN lifetimes jsonb NOT NULL DEFAULT '[]';
ALTER TABLE llmsched_usage ADD COLUMN provider_cost bigint NOT NULL DEFAULT 0;
ALTER TABLE llmsched_days ADD COLUMN forget_us bigint NOT NULL DEFAULT 0;
CREATE INDEX llmsched_days_to_forget ON llmsched_days (forget_us) WHERE forget_us > 0;
