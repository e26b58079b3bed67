-- Run by the administrator in a fresh copy, before any test has been there. The tests own nothing of this, and
-- nothing that runs with the administrator's rights evaluates an expression of theirs.
CREATE SCHEMA contain_tests_reset;

-- A row version that was 'added' or 'removed', a table 'truncated', or a change of the 'schema'.
-- Our own sessions are told by their application_name, and are not logged.
CREATE UNLOGGED TABLE contain_tests_reset.log (
    what text, relation oid, file oid, place tid, writer text, content text
);

-- The settings make a row's text mean the same in every session.
CREATE FUNCTION contain_tests_reset.note_rows() RETURNS trigger LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET DateStyle = ISO SET IntervalStyle = iso_8601 SET extra_float_digits = 3
SET lc_monetary = 'C' SET row_security = off AS $$
DECLARE
    file oid := pg_relation_filenode(TG_RELID);
BEGIN
    IF current_setting('application_name') = 'contain-tests' THEN
        RETURN NULL;
    END IF;
    IF TG_OP IN ('UPDATE', 'DELETE') THEN
        INSERT INTO contain_tests_reset.log VALUES ('removed', TG_RELID, file, OLD.ctid, OLD.xmin::text, OLD::text);
    END IF;
    IF TG_OP IN ('UPDATE', 'INSERT') THEN
        INSERT INTO contain_tests_reset.log VALUES ('added', TG_RELID, file, NEW.ctid, NEW.xmin::text);
    END IF;
    IF TG_OP = 'TRUNCATE' THEN
        INSERT INTO contain_tests_reset.log VALUES ('truncated', TG_RELID, file);
        EXECUTE format(
            'INSERT INTO contain_tests_reset.log SELECT $1, $2, $3, ctid, xmin::text, (t.*)::text FROM ONLY %s t',
            TG_RELID::regclass
        ) USING 'removed', TG_RELID, file;
    END IF;
    RETURN NULL;
END $$;

-- Ours must go on when a test sets session_replication_role, or switches all of a table's triggers.
CREATE FUNCTION contain_tests_reset.arm_triggers() RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET application_name = 'contain-tests' AS $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format('ALTER TABLE ONLY %s ENABLE ALWAYS TRIGGER %I', tgrelid::regclass, tgname) FROM pg_trigger
        WHERE tgfoid = 'contain_tests_reset.note_rows'::regproc AND tgenabled <> 'A'
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;

CREATE FUNCTION contain_tests_reset.note_schema() RETURNS event_trigger LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting('application_name') = 'contain-tests' THEN
        RETURN;
    ELSIF TG_EVENT = 'sql_drop' THEN
        PERFORM FROM pg_event_trigger_dropped_objects() WHERE original AND NOT is_temporary;
    ELSE
        PERFORM FROM pg_event_trigger_ddl_commands() WHERE schema_name IS DISTINCT FROM 'pg_temp';
    END IF;
    IF FOUND THEN
        INSERT INTO contain_tests_reset.log VALUES ('schema');
        -- At once, since an open transaction may lock the table later.
        IF TG_TAG IN ('CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO') THEN
            PERFORM contain_tests_reset.watch_tables();
        ELSIF TG_TAG = 'ALTER TABLE' THEN
            PERFORM contain_tests_reset.arm_triggers();
        END IF;
    END IF;
END $$;

-- Turns off triggers and foreign keys for the calling session.
CREATE FUNCTION contain_tests_reset.silence() RETURNS text LANGUAGE sql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$ SELECT set_config('session_replication_role', 'replica', false) $$;

CREATE FUNCTION contain_tests_reset.forget() RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM contain_tests_reset.log;
    -- Dead rows slow every later look at the log.
    IF pg_relation_size('contain_tests_reset.log') > 256 * 1024 THEN
        LOCK contain_tests_reset.log NOWAIT;
        TRUNCATE contain_tests_reset.log;
    END IF;
EXCEPTION WHEN lock_not_available THEN
    DELETE FROM contain_tests_reset.log;
END $$;

-- The rest runs with the rights of the run's role.

CREATE FUNCTION contain_tests_reset.watch_tables() RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name regclass;
    action text := 'EXECUTE FUNCTION contain_tests_reset.note_rows()';
BEGIN
    FOR name IN
        SELECT c.oid FROM pg_class c
        WHERE relkind = 'r' AND relpersistence <> 't' AND pg_has_role(relowner, 'USAGE')
            AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgname = 'contain_tests_rows')
    LOOP
        EXECUTE format(
            'CREATE TRIGGER contain_tests_rows AFTER INSERT OR UPDATE OR DELETE ON %1$s FOR EACH ROW %2$s;
             CREATE TRIGGER contain_tests_truncate BEFORE TRUNCATE ON %1$s %2$s', name, action);
    END LOOP;
    PERFORM contain_tests_reset.arm_triggers();
    -- A pooled session would go on handing out the numbers that it has cached.
    FOR name IN SELECT seqrelid FROM pg_sequence JOIN pg_class c ON c.oid = seqrelid
        WHERE seqcache > 1 AND relpersistence <> 't' AND pg_has_role(relowner, 'USAGE')
    LOOP
        EXECUTE format('ALTER SEQUENCE %s CACHE 1', name);
    END LOOP;
END $$;

-- A statement that puts every sequence back to where it is now, and writes only to those that have moved.
CREATE FUNCTION contain_tests_reset.rewinder() RETURNS text LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name regclass;
    state text;
    steps text[] := '{NULL}';
BEGIN
    FOR name IN
        SELECT oid FROM pg_class WHERE relkind = 'S' AND relpersistence <> 't' AND pg_has_role(relowner, 'USAGE')
    LOOP
        EXECUTE format('SELECT last_value || '', '' || is_called FROM %s', name) INTO state;
        steps := steps || format(
            '(SELECT pg_catalog.setval(tableoid, %1$s) FROM %2$s WHERE (last_value, is_called) <> (%1$s))',
            state, name);
    END LOOP;
    RETURN format('SELECT ARRAY[%s]::bigint[] IS NULL', array_to_string(steps, ', '));
END $$;

-- The transactions with writes that are neither committed nor rolled back.
CREATE VIEW contain_tests_reset.writers AS
SELECT pid, virtualtransaction FROM pg_catalog.pg_locks
WHERE relation = 'contain_tests_reset.log'::regclass AND mode = 'RowExclusiveLock' AND pid <> pg_backend_pid()
    AND database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database());

-- Takes back the logged rows. Returns false, with nothing done, if the log is not enough for that.
CREATE FUNCTION contain_tests_reset.undo(spared text[]) RETURNS boolean LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET lc_monetary = 'C' SET row_security = off SET lock_timeout = '500ms' AS $$
DECLARE
    name regclass;
    columns text;
BEGIN
    PERFORM pg_terminate_backend(pid) FROM contain_tests_reset.writers WHERE virtualtransaction <> ALL (spared);
    IF NOT EXISTS (SELECT FROM contain_tests_reset.log) THEN
        RETURN true;
    END IF;
    -- VACUUM FULL and CLUSTER move rows to another file, and fire no trigger.
    IF EXISTS (
        SELECT FROM contain_tests_reset.log GROUP BY relation, file
        HAVING bool_or(what = 'schema')
            OR (file IS DISTINCT FROM pg_relation_filenode(relation) AND NOT bool_or(what = 'truncated'))
    ) THEN
        RETURN false;
    END IF;
    FOR name IN SELECT DISTINCT relation FROM contain_tests_reset.log LOOP
        EXECUTE format('DELETE FROM ONLY %s WHERE ctid = ANY ($1)', name) USING ARRAY(
            SELECT place FROM contain_tests_reset.log
            WHERE what = 'added' AND relation = name AND file = pg_relation_filenode(name));
        CONTINUE WHEN NOT EXISTS (SELECT FROM contain_tests_reset.log WHERE what = 'removed' AND relation = name);
        SELECT string_agg(quote_ident(attname), ', ') INTO columns FROM pg_attribute
        WHERE attrelid = name AND attnum > 0 AND NOT attisdropped AND attgenerated = '';
        EXECUTE format(
            'INSERT INTO %1$s (%2$s) OVERRIDING SYSTEM VALUE SELECT %2$s FROM unnest($1::%1$s[])', name, columns
        ) USING ARRAY(
            SELECT max(content) FROM contain_tests_reset.log WHERE relation = name AND what <> 'truncated'
            GROUP BY file, place, writer HAVING NOT bool_or(what = 'added') ORDER BY place);
    END LOOP;
    PERFORM contain_tests_reset.forget();
    RETURN true;
END $$;

CREATE VIEW contain_tests_reset.schemas AS
SELECT oid, nspname::text AS name FROM pg_catalog.pg_namespace
WHERE nspname !~ '^pg_' AND nspname NOT IN ('information_schema', 'contain_tests_reset');

-- Makes room for the seed's dump. The seed's schemas and extensions stay, since the role may be unable to make them.
CREATE FUNCTION contain_tests_reset.clear(spaces text[], extensions text[]) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET lock_timeout = '10s' SET client_min_messages = error AS $$
DECLARE
    statement text;
BEGIN
    -- Even a transaction that has only read holds locks that DROP would wait for.
    PERFORM pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = session_user AND xact_start IS NOT NULL
        AND pid <> pg_backend_pid();
    FOREACH statement IN ARRAY ARRAY(
        SELECT format('DROP EXTENSION IF EXISTS %I CASCADE', extname) FROM pg_extension
        WHERE extname <> ALL (extensions)
        UNION ALL
        SELECT format('DROP SCHEMA %I CASCADE', name) FROM contain_tests_reset.schemas WHERE name <> ALL (spaces)
        UNION ALL
        SELECT format('CREATE SCHEMA IF NOT EXISTS %I', name) FROM unnest(spaces) name
    ) LOOP
        EXECUTE statement;
    END LOOP;
    FOREACH statement IN ARRAY ARRAY(
        SELECT format(
            'DROP %s IF EXISTS %s CASCADE', replace(replace(o.type, ' object', ''), 'composite ', ''), o.identity)
        FROM pg_depend d, pg_identify_object(d.classid, d.objid, 0) o
        WHERE d.refclassid = 'pg_namespace'::regclass AND d.deptype = 'n' AND d.classid <> 'pg_extension'::regclass
            AND d.refobjid IN (SELECT oid FROM contain_tests_reset.schemas)
            AND NOT EXISTS (
                SELECT FROM pg_depend part
                WHERE (part.classid, part.objid, part.objsubid) = (d.classid, d.objid, 0)
                    AND part.deptype IN ('e', 'i'))
        -- An object that is named by its argument types goes before they do.
        ORDER BY d.classid IN ('pg_type'::regclass, 'pg_class'::regclass)
    ) LOOP
        EXECUTE statement;
    END LOOP;
END $$;

GRANT USAGE ON SCHEMA contain_tests_reset TO PUBLIC;
GRANT SELECT ON ALL TABLES IN SCHEMA contain_tests_reset TO PUBLIC;
GRANT INSERT ON contain_tests_reset.log TO PUBLIC;

CREATE EVENT TRIGGER contain_tests_changed ON ddl_command_end EXECUTE FUNCTION contain_tests_reset.note_schema();
CREATE EVENT TRIGGER contain_tests_dropped ON sql_drop EXECUTE FUNCTION contain_tests_reset.note_schema();
ALTER EVENT TRIGGER contain_tests_changed ENABLE ALWAYS;
ALTER EVENT TRIGGER contain_tests_dropped ENABLE ALWAYS;
