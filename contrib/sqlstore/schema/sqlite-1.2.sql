ALTER TABLE llmsched_usage ADD COLUMN user_name TEXT NOT NULL DEFAULT '';
ALTER TABLE llmsched_usage ADD COLUMN lifetimes TEXT NOT NULL DEFAULT '[]';
ALTER TABLE llmsched_usage ADD COLUMN provider_cost INTEGER NOT NULL DEFAULT 0;
ALTER TABLE llmsched_days ADD COLUMN forget_us INTEGER NOT NULL DEFAULT 0;
CREATE INDEX llmsched_days_to_forget ON llmsched_days (forget_us) WHERE forget_us > 0;
