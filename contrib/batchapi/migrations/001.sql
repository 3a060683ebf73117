-- A request lives from Submit until its handler has succeeded.
CREATE TABLE {schema}.requests (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    tenant     text COLLATE "C" NOT NULL,
    name       text COLLATE "C" NOT NULL, -- the user's ID
    user_name  text NOT NULL DEFAULT '',
    endpoint   text NOT NULL,
    model      text NOT NULL,
    lane       text COLLATE "C" NOT NULL, -- requests of one lane may share a batch
    tags       jsonb,
    body       bytea,
    batch_only boolean NOT NULL,
    deadline   timestamptz NOT NULL,
    cutoff     timestamptz NOT NULL, -- its batch is cancelled then
    due        timestamptz NOT NULL, -- it stops waiting then
    tokens     bigint NOT NULL, -- what its turn costs
    units      bigint NOT NULL, -- what it takes of the provider's queue
    inputs     integer NOT NULL,
    bytes      integer NOT NULL,
    -- waiting <-> batched, waiting -> live -> calling, and from any of those
    -- ended -> delivering -> retrying. A River job exists in calling, delivering and retrying.
    state      text NOT NULL,
    batch_id   bigint,
    leaving    boolean NOT NULL DEFAULT false, -- its hold in this batch is to be freed
    peers      integer NOT NULL DEFAULT 0, -- if not 0, the most lines in its next batch
    failures   integer NOT NULL DEFAULT 0,
    cancelled  boolean NOT NULL DEFAULT false,
    sent       boolean NOT NULL DEFAULT false, -- a live call may have reached the provider
    outcome    text NOT NULL DEFAULT '',
    reason     smallint NOT NULL DEFAULT 0, -- a scheduler.Reason
    status     integer NOT NULL DEFAULT 0,
    detail     bytea, -- the provider's error code, or the cause of a refusal
    reply      bytea,
    UNIQUE (tenant, name)
);
CREATE INDEX requests_waiting ON {schema}.requests (lane, tenant, due, id) WHERE state = 'waiting';
-- The second condition follows from the first. It keeps a tenant's next requests from being
-- sought here, where all with one deadline would be read and sorted.
CREATE INDEX requests_due ON {schema}.requests (due) WHERE state IN ('waiting', 'live') AND outcome = '';
CREATE INDEX requests_batched ON {schema}.requests (batch_id, id) WHERE batch_id IS NOT NULL;
CREATE INDEX requests_work ON {schema}.requests (state, tenant, due) WHERE state NOT IN ('waiting', 'batched');

CREATE TABLE {schema}.batches (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    token      text NOT NULL, -- random; marks what is ours at the provider
    endpoint   text NOT NULL,
    quota      text NOT NULL,
    bulk       boolean NOT NULL,
    terms      jsonb NOT NULL, -- each tenant's budgets and markup, as they were at packing
    packed_at  timestamptz NOT NULL,
    turn       bigint NOT NULL DEFAULT 0, -- only the latest worker may write
    state      text NOT NULL DEFAULT 'reserving',
    held_to    bigint NOT NULL DEFAULT 0, -- the last request that was reserved
    lines      integer NOT NULL,
    units      bigint NOT NULL,
    uploads    integer NOT NULL DEFAULT 0,
    sent_at    timestamptz NOT NULL,
    remote_id  text NOT NULL DEFAULT '',
    input_file text NOT NULL DEFAULT '',
    outputs    text[]
);

-- What has been learned of the provider's queues.
CREATE TABLE {schema}.quotas (
    quota   text PRIMARY KEY,
    learned bigint NOT NULL,
    stated  bigint NOT NULL, -- by the provider, or 0
    expires timestamptz NOT NULL
);

-- Tenants that are passed over, since their last request was refused for now.
CREATE TABLE {schema}.parked (
    tenant text COLLATE "C" PRIMARY KEY,
    reason smallint NOT NULL,
    until  timestamptz NOT NULL
);
